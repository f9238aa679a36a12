#!lua flags=allow-oom
--include ../../lua/lib/fence.lua
--include lib/thread_keys.lua
--include lib/parts.lua
-- ARGV: thread, run, epoch, place, writes, parts. 0 if a part is gone.
-- Sent twice, the writes are stored twice, and the reader keeps one of each.
local keys, place = thread_keys(ARGV[1]), ARGV[4]
require_epoch(ARGV[2], ARGV[3])
if not store_parts(keys.parts, 6) then
  return 0
end
local n = redis.call('HINCRBY', keys.writes, place, '1')
redis.call('HSET', keys.writes, place .. ' ' .. n, ARGV[5])
return 1
