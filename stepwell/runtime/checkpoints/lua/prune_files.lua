#!lua flags=allow-oom
--include ../../lua/fence.lua
--include ../../lua/blobs.lua
--include lib/files.lua
local thread, fence = arguments()
require_epoch(fence)
if namespace_of(thread) then
  add_chore('compact ' .. thread .. ' ' .. log_length(thread_keys(thread)), 0)
end
