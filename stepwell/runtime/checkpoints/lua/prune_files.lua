#!lua flags=allow-oom
--include ../../lua/fence.lua
--include ../../lua/blobs.lua
--include lib/thread_keys.lua
local thread, fence = arguments()
require_epoch(fence)
if namespace_of(thread) then
  add_chore('compact ' .. thread .. ' ' .. redis.call('LLEN', thread_keys(thread).files), 0)
end
