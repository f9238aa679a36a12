#!lua flags=allow-oom
--include ../../../lua/run.lua
local fence, traceparent = arguments()
require_epoch(fence)
set(load(fence.run), {traceparent = traceparent})
return reply()
