#!lua flags=allow-oom
--include ../../lua/clock.lua
local model, interval = arguments()
local next_free = KEYS[1] .. 'rate:' .. model
local turn = math.max(micros, tonumber(redis.call('GET', next_free) or 0))
redis.call('SET', next_free, turn + interval, 'PX', math.ceil((turn + interval - micros) / 1000) + 1)
return turn - micros
