#!lua flags=no-writes
local clock = redis.call('TIME')
local found = {}
for _, name in ipairs(redis.call('ZRANGEBYSCORE', KEYS[1] .. 'workers:expiry', clock[1] * 1000 + clock[2] / 1000, '+inf')) do
  table.insert(found, redis.call('HGET', KEYS[1] .. 'workers', name))
end
return found
