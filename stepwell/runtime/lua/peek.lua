#!lua flags=allow-oom
--include lib/clock.lua
-- The time, then when a run, an expiry, a schedule and a notice of the tenant next fall due.
-- ARGV: the retention of runs, and that of threads or ''.
-- It is not marked no-writes, so it fails whenever renewals do, and the reconciler learns of that.
local function earliest(index, offset)
  local time = redis.call('ZRANGE', KEYS[1] .. index, 0, 0, 'WITHSCORES')[2]
  return time and time + offset or false
end
local expiry = math.min(earliest('ended', ARGV[1]) or math.huge, earliest('threads:due', 0) or math.huge,
                        ARGV[2] ~= '' and earliest('threads:named', ARGV[2]) or math.huge)
return {now, earliest('due', 0), expiry < math.huge and expiry, earliest('schedules:due', 0),
        earliest('notices:due', 0)}
