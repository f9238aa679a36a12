#!lua flags=allow-oom
--include ../../lua/blobs.lua
--include ../../lua/fence.lua
local namespace, thread, fence = arguments()
require_epoch(fence)
if thread then redis.call('SREM', uploads_key(thread), namespace) end
if not take_upload(namespace) then return 0 end
drop_blobs(namespace)
return 1
