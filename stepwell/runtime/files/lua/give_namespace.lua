#!lua flags=allow-oom
--include ../../lua/run.lua
--include ../../lua/blobs.lua
local thread, fence, proposal = arguments()
require_epoch(fence)
if redis.call('EXISTS', thread_key(thread)) == 0 then return refuse('missing') end
redis.call('HSETNX', thread_key(thread), 'files', proposal)
return reply(namespace_of(thread))
