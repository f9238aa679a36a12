#!lua flags=no-writes
--include ../../lua/run.lua
local run_id, ids = arguments()
local run = load(run_id)
if not run then return reply() end
local events = {}
for i, id in ipairs(ids) do events[i] = redis.call('LINDEX', key(run, 'events'), id - 1) end
return reply(events)
