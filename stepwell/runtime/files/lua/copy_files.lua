#!lua flags=allow-oom
--include ../../lua/run.lua
--include ../../lua/blobs.lua
--include ../../checkpoints/lua/lib/files.lua
local source, namespace, count, target, fence = arguments()
local from, to = thread_keys(source), thread_keys(target)
require_epoch(fence)
if redis.call('HEXISTS', to.file_positions, 'copied') == 1 then return reply(1) end
local gone = count_dropped(from)
if namespace_of(source) ~= namespace or not namespace_of(target) or count <= gone then return reply(0) end

-- In front of whatever a client has already put there.
local changes = redis.call('LRANGE', from.files, 0, count - gone - 1)
for i = #changes, 1, -1 do redis.call('LPUSH', to.files, changes[i]) end
local positions = redis.call('HGETALL', from.file_positions)
for i = 1, #positions, 2 do
  if positions[i]:sub(1, 1) == ' ' and tonumber(positions[i + 1]) <= count then
    redis.call('HSET', to.file_positions, positions[i], positions[i + 1])
  end
end
redis.call('HSET', to.file_positions, 'copied', count, 'dropped', gone)
return reply(1)
