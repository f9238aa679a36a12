#!lua flags=allow-oom
--include ../../../lua/run.lua
local fence, is_intent, entries = arguments()
require_epoch(fence)
local run = load(fence.run)
-- A cancelled run still records how its effects ended, but begins none.
if is_intent and run.status ~= 'running' then return redis.error_reply('FENCED') end
for _, entry in ipairs(entries) do redis.call('HSET', key(run, 'journal'), entry.id, entry.packed) end
return reply()
