#!lua flags=no-writes
--include ../../lua/run.lua
--include ../../checkpoints/lua/lib/files.lua
local thread, since = arguments()
local created, namespace = unpack(redis.call('HMGET', thread_key(thread), 'created', 'files'))
if not created then return reply() end
-- A thread that never had files need not come back from the archive.
local changes = namespace and redis.call('LRANGE', thread_keys(thread).files, since, -1) or {}
return reply({namespace, changes, redis.call('LINDEX', thread_key(thread, 'line'), 0)})
