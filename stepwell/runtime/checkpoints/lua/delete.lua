#!lua flags=allow-oom
--include ../../lua/fence.lua
--include lib/thread_keys.lua
local thread, fence = arguments()
require_epoch(fence)
redis.call('UNLINK', unpack(checkpoint_keys(thread)))
