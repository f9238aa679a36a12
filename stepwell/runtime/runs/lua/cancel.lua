#!lua flags=allow-oom
--include ../../lua/lifecycle.lua
local run_id = arguments()
local run = load(run_id)
if not run then return refuse('missing') end
if ENDED[run.status] and run.status ~= 'cancelled' then return refuse('ended', run.status) end
cancel(run)
return reply(snapshot(run))
