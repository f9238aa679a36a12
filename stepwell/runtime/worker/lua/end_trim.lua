#!lua flags=allow-oom
--include ../../lua/trim.lua
local thread, epoch, retention, done_until = arguments()

if redis.call('HGET', trimmer_key(thread), 'epoch') == epoch then redis.call('UNLINK', trimmer_key(thread)) end
local expired = tonumber(redis.call('HGET', thread_key(thread), 'expired'))
redis.call('HDEL', thread_key(thread), 'trim_at')
if expired and expired ~= done_until and count_runs(thread) > 0 then
  plan_trim(thread, now, retention)
end
return reply()
