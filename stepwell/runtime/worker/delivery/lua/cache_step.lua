#!lua
--include ../../../lua/run.lua
-- The run lists what it has cached, so that whatever deletes the run deletes that too.
local fence, name, value, lifetime = arguments()
require_epoch(fence)
redis.call('SADD', key({id = fence.run}, 'cached'), name)
redis.call('SET', base .. 'cache:' .. name, value)
if lifetime then redis.call('PEXPIRE', base .. 'cache:' .. name, lifetime) end
return reply()
