-- Checked inside the script: a worker paused past its lease must not overwrite its successor.
-- An empty run id is a write from outside any run, which no epoch guards.
local function require_epoch(fence)
  if fence.run ~= '' and redis.call('HGET', KEYS[1] .. 'run:' .. fence.run, 'epoch') ~= fence.epoch then
    error(redis.error_reply('FENCED'))
  end
end

-- It exists while a worker trims the thread: see worker/trimming.py. Deleting it stops that worker.
local function trimmer_key(thread)
  return KEYS[1] .. 'run:' .. thread .. ':trimmer'
end
