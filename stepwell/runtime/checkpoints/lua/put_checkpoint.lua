#!lua flags=allow-oom
--include ../../lua/lib/fence.lua
--include lib/thread_keys.lua
--include lib/parts.lua
--include lib/places.lua
-- ARGV: thread, run, epoch, namespace, id, parent id, checkpoint, parts. 0 if a part is gone.
local keys, namespace, id, parent = thread_keys(ARGV[1]), ARGV[4], ARGV[5], ARGV[6]
require_epoch(ARGV[2], ARGV[3])
if not store_parts(keys.parts, 8) then
  return 0
end
add_checkpoint(keys, namespace .. ' ' .. id, ARGV[7])
local greatest = greatest_id(keys, namespace)
if id == greatest then
  redis.call('HDEL', keys.heads, namespace)
elseif parent == (redis.call('HGET', keys.heads, namespace) or greatest) then
  redis.call('HSET', keys.heads, namespace, id)
end
return 1
