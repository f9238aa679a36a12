#!lua flags=allow-oom
--include ../../../lua/run.lua
local fence, lease = arguments()
require_epoch(fence)
extend_lease(load(fence.run), lease)
return reply()
