#!lua flags=allow-oom
--include lib/run.lua
-- ARGV: the fence, whether this is an intent, then pairs of key and entry.
require_epoch(ARGV[1], ARGV[2])
local run = load(ARGV[1])
-- A cancelled run still records how its effects ended, but begins none.
if ARGV[3] == '1' and run.status ~= 'running' then return redis.error_reply('FENCED') end
redis.call('HSET', key(run, 'journal'), unpack(ARGV, 4))
return reply('ok')
