#!lua flags=allow-oom
--include ../../lua/clock.lua
-- It is not marked no-writes, so it fails whenever renewals do, and the reconciler learns of that.
local retention, thread_retention = arguments()

local function earliest(index, offset)
  local time = redis.call('ZRANGE', KEYS[1] .. index, 0, 0, 'WITHSCORES')[2]
  return time and time + offset or false
end
local expiry = math.min(earliest('ended', retention) or math.huge, earliest('threads:due', 0) or math.huge,
                        thread_retention and earliest('threads:named', thread_retention) or math.huge)
return {now, earliest('due', 0), expiry < math.huge and expiry, earliest('schedules:due', 0),
        earliest('notices:due', 0), earliest('blobs:due', 0)}
