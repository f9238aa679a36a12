#!lua
--include lib/run.lua

-- ARGV: the fence, the entry's name, its value, and its milliseconds to live or ''.
-- The run lists what it has cached, so that whatever deletes the run deletes that too.
local name, value, lifetime = ARGV[3], ARGV[4], ARGV[5]
require_epoch(ARGV[1], ARGV[2])
redis.call('SADD', key({id = ARGV[1]}, 'cached'), name)
redis.call('SET', base .. 'cache:' .. name, value)
if lifetime ~= '' then redis.call('PEXPIRE', base .. 'cache:' .. name, lifetime) end
return reply('ok')
