#!lua flags=allow-oom
--include lib.lua
local owner, namespace, is_stored = arguments()
local record = base .. owner
local AGAIN_MS = 1000

local archive, draft, unchanged = unpack(redis.call('HMGET', record, 'archive', 'draft', 'unchanged'))
if archive == namespace then return end
if draft == namespace then
  redis.call('HDEL', record, 'draft', 'unchanged')
  if is_stored and unchanged and idle_since(owner) then
    redis.call('HSET', record, 'archive', namespace)
    return evict(owner)
  end
  redis.call('ZADD', DUE, now + AGAIN_MS, owner)
end
drop_blobs(namespace)
