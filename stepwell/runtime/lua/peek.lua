#!lua flags=no-writes
--include lib/clock.lua
-- The time, then when a run, an expiry, a schedule and a notice of the tenant next fall due.
local function earliest(index, offset)
  local time = redis.call('ZRANGE', KEYS[1] .. index, 0, 0, 'WITHSCORES')[2]
  return time and time + offset or false
end
local run, thread = earliest('ended', ARGV[1]), earliest('threads:due', 0)
local expiry = run and thread and math.min(run, thread) or run or thread
return {now, earliest('due', 0), expiry, earliest('schedules:due', 0),
        earliest('notices:due', 0)}
