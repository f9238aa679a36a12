#!lua flags=no-writes
--include ../../lua/run.lua
local thread = arguments()
local prepared = redis.call('HMGET', thread_key(thread), 'next_files', 'next_length')
return reply(prepared[1] and prepared or nil)
