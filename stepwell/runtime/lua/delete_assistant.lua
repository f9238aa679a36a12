#!lua flags=allow-oom
--include lib/run.lua
local id, user = ARGV[1], ARGV[2]
if redis.call('SREM', base .. 'assistants:user:' .. user, id) == 1 then
  redis.call('SREM', base .. 'assistants', id)
  redis.call('UNLINK', base .. 'assistant:' .. id)
end
return reply('ok')
