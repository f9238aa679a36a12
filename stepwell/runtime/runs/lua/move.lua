#!lua flags=allow-oom
--include ../../lua/version.lua
local run_id, move = arguments()
local run = load(run_id)
if not run then return refuse('missing') end
if not may_move(run, move) then return refuse('moved_on') end
move_run(run, move)
return reply(snapshot(run))
