#!lua flags=no-writes
--include ../../lua/clock.lua
local found = {}
for _, name in ipairs(redis.call('ZRANGEBYSCORE', KEYS[1] .. 'workers:expiry', micros / 1000, '+inf')) do
  table.insert(found, redis.call('HGET', KEYS[1] .. 'workers', name))
end
return found
