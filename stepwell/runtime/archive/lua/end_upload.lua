#!lua flags=allow-oom
--include ../../checkpoints/lua/lib/packs.lua
local namespace, thread = arguments()
if thread then redis.call('SREM', uploads_key(thread), namespace) end
-- If its thread was deleted meanwhile, a pack may have landed after its namespace was emptied.
local is_stray_pack = thread and redis.call('HEXISTS', PACKS, namespace) == 0
if not take_upload(namespace) and not is_stray_pack then return 0 end
drop_blobs(namespace)
return 1
