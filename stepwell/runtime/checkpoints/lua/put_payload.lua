#!lua flags=allow-oom
--include ../../lua/lib/fence.lua
--include lib/thread_keys.lua
--include lib/parts.lua
-- ARGV: thread, run, epoch, parts. 0 if a part is gone.
require_epoch(ARGV[2], ARGV[3])
return store_parts(thread_keys(ARGV[1]).payloads, 4) and 1 or 0
