#!lua flags=allow-oom
--include ../../lua/clock.lua
local name, details, lease = arguments()
local workers, expiry = KEYS[1] .. 'workers', KEYS[1] .. 'workers:expiry'

redis.call('HSET', workers, name, details)
redis.call('ZADD', expiry, details == '' and 0 or now + lease, name)
for _, gone in ipairs(redis.call('ZRANGEBYSCORE', expiry, '-inf', now)) do
  redis.call('HDEL', workers, gone)
  redis.call('ZREM', expiry, gone)
end
