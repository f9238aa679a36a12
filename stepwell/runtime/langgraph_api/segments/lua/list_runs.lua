#!lua flags=no-writes
--include ../../../lua/thread_runs.lua
local thread, first, last, most = arguments()
return {'ok', {}, page_of_runs(thread, first, last, most)}
