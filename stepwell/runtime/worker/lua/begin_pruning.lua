#!lua flags=allow-oom
--include ../../lua/run.lua
-- Like begin_edit.lua, for a thread whose runs have all gone, and on a full Redis too.
local thread, epoch, lease = arguments()

local editor = redis.call('HGET', editor_key(thread), 'epoch')
local updated = redis.call('HGET', thread_key(thread), 'updated')
if not updated or (editor and editor ~= epoch) or count_runs(thread) > 0 then
  return reply()
end
-- A fork takes its copy when it starts.
for _, id in ipairs(redis.call('HKEYS', thread_key(thread, 'starts'))) do
  local fork = load(id)
  if fork and (fork.status == 'queued' or fork.status == 'running') then return reply() end
end
redis.call('HSET', editor_key(thread), 'epoch', epoch)
redis.call('PEXPIRE', editor_key(thread), lease)
return reply({updated, redis.call('EXISTS', thread_key(thread, 'journals')),
                    redis.call('SMEMBERS', thread_key(thread, 'discards'))})
