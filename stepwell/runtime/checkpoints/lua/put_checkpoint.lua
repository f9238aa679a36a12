#!lua flags=allow-oom
--include ../../lua/fence.lua
--include lib/thread_keys.lua
--include lib/parts.lua
--include lib/places.lua
local thread, fence, namespace, id, parent, checkpoint, relied_on, parts = arguments()
local keys = thread_keys(thread)
require_epoch(fence)
if not store_parts(keys.parts, relied_on, parts) then
  return 0
end
add_checkpoint(keys, namespace .. ' ' .. id, checkpoint)
local greatest = greatest_id(keys, namespace)
if id == greatest then
  redis.call('HDEL', keys.heads, namespace)
elseif parent == (redis.call('HGET', keys.heads, namespace) or greatest) then
  redis.call('HSET', keys.heads, namespace, id)
end
return 1
