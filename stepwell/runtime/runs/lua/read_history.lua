#!lua flags=no-writes
--include ../../lua/run.lua
local command, run_id, part, options = arguments()
return reply(redis.call(command, key(load(run_id) or {id = run_id}, part), unpack(options)))
