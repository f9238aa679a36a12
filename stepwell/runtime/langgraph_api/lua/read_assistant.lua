#!lua flags=no-writes
--include ../../lua/run.lua
local id = arguments()
local assistant = base .. 'assistant:' .. id
local fields = redis.call('HMGET', assistant, 'version', 'newest', 'token', 'user', 'created', 'updated')
return reply(fields[1] and {redis.call('HGET', assistant, fields[1]), unpack(fields)})
