-- The runs that only lack a worker. Members sort by queue and then by time, so that one key gives
-- each queue's depth and its oldest run without reading a run.
local READY = KEYS[1] .. 'ready'

local function ready_entry(run)
  return run.queue .. ' ' .. run.woken .. ' ' .. run.id
end

local function list_as_ready(run)
  redis.call('ZADD', READY, 0, ready_entry(run))
end

-- Gives whether the run was listed.
local function unlist_as_ready(run)
  return run.status == 'queued' and run.woken and redis.call('ZREM', READY, ready_entry(run)) == 1
end
