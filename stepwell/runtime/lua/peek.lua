#!lua flags=no-writes
--include lib/clock.lua
-- The time, then when a run, an expiry and a schedule of the tenant next fall due.
local function earliest(index, offset)
  local time = redis.call('ZRANGE', KEYS[1] .. index, 0, 0, 'WITHSCORES')[2]
  return time and time + offset or false
end
return {now, earliest('due', 0), earliest('ended', ARGV[1]), earliest('schedules:due', 0)}
