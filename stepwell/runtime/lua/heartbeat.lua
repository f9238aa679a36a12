#!lua flags=allow-oom
-- Lists a worker for one lease, or with no details takes it off the list.
local name, details, lease = ARGV[1], ARGV[2], tonumber(ARGV[3])
local workers, expiry = KEYS[1] .. 'workers', KEYS[1] .. 'workers:expiry'
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

redis.call('HSET', workers, name, details)
redis.call('ZADD', expiry, details == '' and 0 or now + lease, name)
for _, gone in ipairs(redis.call('ZRANGEBYSCORE', expiry, '-inf', now)) do
  redis.call('HDEL', workers, gone)
  redis.call('ZREM', expiry, gone)
end
