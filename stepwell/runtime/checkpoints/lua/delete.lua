#!lua flags=allow-oom
--include ../../lua/lib/fence.lua
--include lib/thread_keys.lua
-- ARGV: thread, run, epoch.
require_epoch(ARGV[2], ARGV[3])
redis.call('UNLINK', unpack(checkpoint_keys(ARGV[1])))
