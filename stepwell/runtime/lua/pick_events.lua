#!lua flags=no-writes
--include lib/run.lua
-- ARGV: the run, then the ids of the events that are wanted.
local run = load(ARGV[1])
if not run then return reply('missing') end
local events = {}
for i = 2, #ARGV do events[i - 1] = redis.call('LINDEX', key(run, 'events'), ARGV[i] - 1) end
return reply('ok', events)
