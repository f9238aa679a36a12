#!lua flags=allow-oom
--include lib/clock.lua
-- Books the next free moment for a model call, and gives the microseconds until then.
local next_free, interval = KEYS[1] .. 'rate:' .. ARGV[1], tonumber(ARGV[2])
local turn = math.max(micros, tonumber(redis.call('GET', next_free) or 0))
redis.call('SET', next_free, turn + interval, 'PX', math.ceil((turn + interval - micros) / 1000) + 1)
return turn - micros
