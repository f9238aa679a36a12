#!lua flags=allow-oom
--include ../../lua/run.lua
--include ../../checkpoints/lua/lib/thread_keys.lua
local thread, fence, kept = arguments()
local checkpoints, undone = thread_keys(thread).checkpoints, thread_key(thread, 'undone')
require_epoch(fence)

local has_checkpoints, entries = {}, redis.call('HGETALL', undone)
for _, id in ipairs(kept) do has_checkpoints[id] = true end
for i = 1, #entries, 2 do
  local id, first = entries[i], entries[i + 1]
  if not has_checkpoints[id] and not has_run(thread, id)
      and redis.call('HEXISTS', checkpoints, ' ' .. first) == 0 then
    redis.call('HDEL', undone, id)
  end
end
return reply()
