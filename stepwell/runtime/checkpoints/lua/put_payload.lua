#!lua flags=allow-oom
--include ../../lua/fence.lua
--include lib/thread_keys.lua
--include lib/parts.lua
local thread, fence, relied_on, parts = arguments()
require_epoch(fence)
return store_parts(thread_keys(thread).payloads, relied_on, parts) and 1 or 0
