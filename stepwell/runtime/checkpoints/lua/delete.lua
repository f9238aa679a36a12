#!lua flags=allow-oom
--include ../../lua/fence.lua
--include lib/thread_keys.lua
local thread, fence = arguments()
require_epoch(fence)
thread_keys(thread) -- Or the archive would bring them back.
delete_state(thread)
