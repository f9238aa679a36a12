#!lua flags=allow-oom
--include ../../lua/blobs.lua
--include ../../lua/fence.lua
local namespace, thread, fence = arguments()
require_epoch(fence)
local UPLOAD_MS = 86400000
add_chore('upload ' .. namespace, UPLOAD_MS)
if thread and redis.call('EXISTS', KEYS[1] .. 'thread:' .. thread) == 1 then
  redis.call('SADD', uploads_key(thread), namespace)
end
