#!lua flags=no-writes
--include ../../lua/run.lua
--include ../../checkpoints/lua/lib/files.lua
local thread, since = arguments()
local created, namespace, next_files = unpack(redis.call('HMGET', thread_key(thread), 'created', 'files', 'next_files'))
if not created then return reply() end
-- A thread that never had files need not come back from the archive.
local keys = namespace and thread_keys(thread)
local gone = keys and count_dropped(keys) or 0
local changes = keys and redis.call('LRANGE', keys.files, math.max(since - gone, 0), -1) or {}
return reply({namespace, gone, changes, redis.call('LINDEX', thread_key(thread, 'line'), 0), next_files and 1 or 0})
