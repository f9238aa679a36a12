#!lua flags=allow-oom
--include ../../lua/run.lua
local thread, epoch, lease = arguments()

local trimmer = redis.call('HGET', trimmer_key(thread), 'epoch')
local expired = redis.call('HGET', thread_key(thread), 'expired')
if not expired or (trimmer and trimmer ~= epoch) or redis.call('EXISTS', editor_key(thread)) == 1 then
  return reply()
end
redis.call('HSET', trimmer_key(thread), 'epoch', epoch)
redis.call('PEXPIRE', trimmer_key(thread), lease)
return reply(expired)
