#!lua flags=allow-oom
--include ../../lua/fence.lua
--include lib/thread_keys.lua
--include lib/files.lua
--include lib/parts.lua
-- Sent twice, the writes are stored twice, and the reader keeps one of each.
local thread, fence, place, batch, changes, relied_on, parts = arguments()
local keys = thread_keys(thread)
require_epoch(fence)
if not store_parts(keys.parts, relied_on, parts) then
  return 0
end
append_changes(keys, changes)
local n = redis.call('HINCRBY', keys.writes, place, '1')
redis.call('HSET', keys.writes, place .. ' ' .. n, batch)
return 1
