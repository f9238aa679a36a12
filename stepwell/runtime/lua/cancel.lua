#!lua flags=allow-oom
--include lib/lifecycle.lua
local run = load(ARGV[1])
if not run then return reply('missing') end
if ENDED[run.status] and run.status ~= 'cancelled' then return reply('ended', run.status) end
cancel(run)
return reply('ok', snapshot(run))
