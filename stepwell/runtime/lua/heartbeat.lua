#!lua flags=allow-oom
--include lib/clock.lua
-- Lists a worker for one lease, or with no details takes it off the list.
local name, details, lease = ARGV[1], ARGV[2], tonumber(ARGV[3])
local workers, expiry = KEYS[1] .. 'workers', KEYS[1] .. 'workers:expiry'

redis.call('HSET', workers, name, details)
redis.call('ZADD', expiry, details == '' and 0 or now + lease, name)
for _, gone in ipairs(redis.call('ZRANGEBYSCORE', expiry, '-inf', now)) do
  redis.call('HDEL', workers, gone)
  redis.call('ZREM', expiry, gone)
end
