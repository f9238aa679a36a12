#!lua flags=allow-oom
--include ../../../lua/lifecycle.lua
local run_id, holder, worker, channel, lease, crash_limit = arguments()

local run = load(run_id)
if not run then return refuse('stale') end
if run.holder ~= holder then
  if not is_ready(run) then return refuse('stale') end
  -- The end of the edit wakes it again, and if the editor dies, the reconciler does.
  if redis.call('EXISTS', editor_key(run.thread)) == 1 then return refuse('stale') end
  if tonumber(run.crashes) >= crash_limit then return refuse('suspect') end
  set(run, {holder = holder, channel = channel, epoch = run.epoch + 1, taken = now})
  redis.call('HSET', thread_key(run.thread), 'last_run', run.id)
  set_status(run, 'running', {worker = worker})
  look_at(run, now + lease)
end
return reply({
  cjson.encode(run),
  redis.call('HGET', key(run, 'data'), 'request') or '',
  redis.call('HVALS', key(run, 'journal')),
  redis.call('HGETALL', key(run, 'answers')),
  redis.call('SMEMBERS', thread_key(run.thread, 'discards')),
  redis.call('EXISTS', thread_key(run.thread, 'files')),
})
