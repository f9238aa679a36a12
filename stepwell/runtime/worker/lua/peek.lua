#!lua flags=allow-oom
--include ../../lua/ended.lua
-- It is not marked no-writes, so it fails whenever renewals do, and the reconciler learns of that.
local retention, thread_retention = arguments()

local function earliest(index, offset)
  local time = redis.call('ZRANGE', KEYS[1] .. index, 0, 0, 'WITHSCORES')[2]
  return time and time + offset or false
end
local expiry = math.min(earliest('ended', retention) or math.huge, earliest('threads:due', 0) or math.huge,
                        earliest('signals:due', 0) or math.huge, next_relisting(retention),
                        thread_retention and earliest('threads:named', thread_retention) or math.huge)
local run = math.min(earliest('due', 0) or math.huge, earliest('lines', 0) or math.huge)
if redis.call('EXISTS', KEYS[1] .. 'ready') == 1 then run = now end  -- See reconcile.lua.
return {now, run < math.huge and run, expiry < math.huge and expiry, earliest('schedules:due', 0),
        earliest('notices:due', 0), earliest('blobs:due', 0)}
