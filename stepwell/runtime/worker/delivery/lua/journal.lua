#!lua flags=allow-oom
--include ../../../lua/run.lua
--include ../../../checkpoints/lua/lib/files.lua
local fence, is_intent, change, entries = arguments()
require_epoch(fence)
local run = load(fence.run)
-- A cancelled run still records how its effects ended, but begins none.
if is_intent and run.status ~= 'running' then return redis.error_reply('FENCED') end
if change then append_changes(thread_keys(run.thread), change) end
for _, entry in ipairs(entries) do redis.call('HSET', key(run, 'journal'), entry.id, entry.packed) end
return reply()
