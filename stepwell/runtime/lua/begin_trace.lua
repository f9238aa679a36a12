#!lua flags=allow-oom
--include lib/run.lua
-- ARGV: the fence, then the span that the run's later deliveries are to go on from.
require_epoch(ARGV[1], ARGV[2])
set(load(ARGV[1]), {traceparent = ARGV[3]})
return reply('ok')
