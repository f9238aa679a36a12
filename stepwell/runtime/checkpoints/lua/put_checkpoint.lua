#!lua flags=allow-oom
--include ../../lua/fence.lua
--include lib/thread_keys.lua
--include lib/files.lua
--include lib/parts.lua
--include lib/places.lua
local thread, fence, namespace, id, parent, checkpoint, changes, relied_on, parts = arguments()
local keys = thread_keys(thread)
require_epoch(fence)
if not store_parts(keys.parts, relied_on, parts) then
  return 0
end
append_changes(keys, changes)
if namespace == '' and redis.call('EXISTS', keys.files) == 1 and redis.call('HEXISTS', keys.checkpoints, ' ' .. id) == 0 then
  -- An edit may branch from an earlier checkpoint. A run that does so has rewound before its steps.
  local is_edit = fence.run == '' or fence.run:find(':editor$')
  if is_edit and parent ~= '' and parent ~= latest_id(keys, '') then rewind(keys, id, parent) end
  redis.call('HSET', keys.file_positions, ' ' .. id, log_length(keys))
end
add_checkpoint(keys, namespace .. ' ' .. id, checkpoint)
local greatest = greatest_id(keys, namespace)
if id == greatest then
  redis.call('HDEL', keys.heads, namespace)
elseif parent == (redis.call('HGET', keys.heads, namespace) or greatest) then
  redis.call('HSET', keys.heads, namespace, id)
end
return 1
