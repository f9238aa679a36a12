#!lua flags=allow-oom
--include lib.lua
local owner, namespace, sizes = arguments()
local record = base .. owner

local away, archive = unpack(redis.call('HMGET', record, 'away', 'archive'))
if not away or archive ~= namespace then return 1 end
for part, size in pairs(sizes) do
  if select(2, kind_and_size(record .. ':' .. part)) ~= size then
    evict(owner)
    return 0
  end
end
local run = run_in(owner)
if run then relist_as_ended(run.id, run.updated) end
redis.call('HDEL', record, 'away')
redis.call('HSET', record, 'unchanged', now, 'restored', now)
redis.call('ZADD', DUE, now, owner)
return 1
