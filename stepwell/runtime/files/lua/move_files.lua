#!lua flags=allow-oom
--include ../../lua/run.lua
--include ../../lua/blobs.lua
--include ../../checkpoints/lua/lib/files.lua
local thread, fence, old, new, length, retention = arguments()
local keys = thread_keys(thread)
require_epoch(fence)
if redis.call('HGET', thread_key(thread), 'next_files') ~= new then return reply(1) end
local current = redis.call('LINDEX', thread_key(thread, 'line'), 0)
local is_held = current and current ~= fence.run and redis.call('HEXISTS', key({id = current}), 'holder') == 1
if is_held or namespace_of(thread) ~= old or log_length(keys) ~= length then return reply(0) end
redis.call('HSET', thread_key(thread), 'files', new)
redis.call('HDEL', thread_key(thread), 'next_files', 'next_length')
-- Not at once, since a reader may be on its way there. An erasure still finds a chore this near.
add_chore('drop ' .. old, math.min(retention, RETRY_MS))
return reply(1)
