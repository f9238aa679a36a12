#!lua flags=no-writes
--include ../../lua/run.lua
local run_id = arguments()
local run = load(run_id)
return reply(run and snapshot(run))
