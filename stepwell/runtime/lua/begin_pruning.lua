#!lua flags=allow-oom
--include lib/run.lua
-- Like begin_edit.lua, for a thread whose runs have all gone, and on a full Redis too.
-- Gives the time of its last change, whether stopped runs left journals, and the runs to roll back.
local thread, epoch, lease = ARGV[1], ARGV[2], ARGV[3]

local editor = redis.call('HGET', editor_key(thread), 'epoch')
local updated = redis.call('HGET', thread_key(thread), 'updated')
if not updated or (editor and editor ~= epoch) or redis.call('EXISTS', thread_key(thread, 'runs')) == 1 then
  return reply('in_use')
end
redis.call('HSET', editor_key(thread), 'epoch', epoch)
redis.call('PEXPIRE', editor_key(thread), lease)
return reply('ok', {updated, redis.call('EXISTS', thread_key(thread, 'journals')),
                    redis.call('SMEMBERS', thread_key(thread, 'discards'))})
