#!lua flags=allow-oom
--include ../../lua/run.lua
--include ../../lua/blobs.lua
--include ../../checkpoints/lua/lib/files.lua
local thread, fence, namespace, gone, cut, sum, ids = arguments()
local keys = thread_keys(thread)
require_epoch(fence)
if namespace_of(thread) ~= namespace or count_dropped(keys) ~= gone then return reply() end
redis.call('LTRIM', keys.files, cut - 1 - gone, -1)
redis.call('LSET', keys.files, 0, (select(2, struct.unpack('>c32I4c0', sum))))
redis.call('HSET', keys.file_positions, 'dropped', cut - 1)
for _, id in ipairs(ids) do redis.call('HDEL', keys.file_positions, id) end
return reply()
