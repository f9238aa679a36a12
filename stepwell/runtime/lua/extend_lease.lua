#!lua flags=allow-oom
--include lib/run.lua
-- ARGV: the fence, and for how long no other worker may take the run.
require_epoch(ARGV[1], ARGV[2])
extend_lease(load(ARGV[1]), ARGV[3])
return reply('ok')
