-- Redis's time, in microseconds and in milliseconds. No worker's own clock is trusted.
local clock = redis.call('TIME')
local micros = clock[1] * 1000000 + clock[2]
local now = math.floor(micros / 1000)
