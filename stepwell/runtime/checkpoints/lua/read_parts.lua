#!lua flags=no-writes
--include lib/thread_keys.lua
--include lib/parts.lua
local thread, kind, held, digests = arguments()
return (reachable_parts(thread_keys(thread)[kind], digests, held))
