#!lua flags=allow-oom
--include ../../lua/run.lua
--include ../../lua/blobs.lua
local thread, fence, old, new, length = arguments()
require_epoch(fence)
if namespace_of(thread) == old and take_upload(new) then
  redis.call('HSET', thread_key(thread), 'next_files', new, 'next_length', length)
end
return reply()
