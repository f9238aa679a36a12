#!lua flags=no-writes
--include lib/run.lua
local run, after, count = load(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
if not run then return reply('missing') end
local events = redis.call('LRANGE', key(run, 'events'), after, after + count - 1)
return reply('ok', {run.thread, run.status, waiting_on(run), events})
