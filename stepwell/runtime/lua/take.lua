#!lua flags=allow-oom
--include lib/lifecycle.lua
local holder, worker, channel = ARGV[2], ARGV[3], ARGV[4]
local lease, crash_limit = tonumber(ARGV[5]), tonumber(ARGV[6])

local run = load(ARGV[1])
if not run then return reply('stale') end
if run.holder ~= holder then
  if not is_ready(run) then return reply('stale') end
  -- The end of the edit wakes it again, and if the editor dies, the reconciler does.
  if redis.call('EXISTS', editor_key(run.thread)) == 1 then return reply('stale') end
  if tonumber(run.crashes) >= crash_limit then return reply('suspect') end
  set(run, {holder = holder, channel = channel, epoch = run.epoch + 1, taken = now})
  redis.call('HSET', thread_key(run.thread), 'last_run', run.id)
  set_status(run, 'running', {worker = worker})
  look_at(run, now + lease)
end
return reply('ok', {
  cjson.encode(run),
  redis.call('HGET', key(run, 'data'), 'request'),
  redis.call('HVALS', key(run, 'journal')),
  redis.call('HGETALL', key(run, 'answers')),
  redis.call('SMEMBERS', thread_key(run.thread, 'discards')),
})
