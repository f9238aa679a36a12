#!lua flags=allow-oom
--include ../../lua/run.lua
local id, user = arguments()
if redis.call('SREM', base .. 'assistants:user:' .. user, id) == 1 then
  redis.call('SREM', base .. 'assistants', id)
  redis.call('UNLINK', base .. 'assistant:' .. id)
end
return reply()
