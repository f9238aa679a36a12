#!lua flags=no-writes
--include ../../lua/run.lua
--include ../../checkpoints/lua/lib/files.lua
local thread, since = arguments()
local created, namespace = unpack(redis.call('HMGET', thread_key(thread), 'created', 'files'))
if not created then return reply() end
return reply({namespace, redis.call('LRANGE', thread_keys(thread).files, since, -1),
              redis.call('LINDEX', thread_key(thread, 'line'), 0)})
