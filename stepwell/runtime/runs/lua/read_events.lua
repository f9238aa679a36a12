#!lua flags=no-writes
--include ../../lua/run.lua
local run_id, after, count = arguments()
local run = load(run_id)
if not run then return reply() end
local events = redis.call('LRANGE', key(run, 'events'), after, after + count - 1)
return reply({run.thread, run.status, waiting_on(run), events})
