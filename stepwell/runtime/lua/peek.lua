#!lua flags=no-writes
-- Whether a tenant has runs due, and its schedules that are. An idle deployment writes nothing.
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local function first(index, before)
  return redis.call('ZRANGEBYSCORE', KEYS[1] .. index, '-inf', before, 'LIMIT', 0, 100)
end
return {now, #first('due', now) + #first('ended', now - ARGV[1]), first('schedules:due', now)}
