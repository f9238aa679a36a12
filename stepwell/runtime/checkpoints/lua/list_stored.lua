#!lua flags=no-writes
--include lib/thread_keys.lua
local thread, kind = arguments()
return redis.call('HKEYS', thread_keys(thread)[kind])
