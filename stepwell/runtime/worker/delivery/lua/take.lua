#!lua flags=allow-oom
--include ../../../lua/lifecycle.lua
-- Takes the run whose turn it is in `line`, or else the one that is named.
local line, run_id, holder, worker, channel, lease, crash_limit = arguments()

run_id = redis.call('HGET', HOLDERS, holder) or run_id
local is_from_line = not run_id
if is_from_line then
  run_id = pop_line(line)
  if not run_id then return refuse('stale') end
  -- Unless it is taken below, the reconciler puts it back. So a damaged run holds up no other.
  redis.call('ZADD', base .. 'due', 'NX', now + RESEND_MS, run_id)
end

local run = load(run_id)
if not run then return refuse('stale') end
if is_from_line and run.concurrency and line == run.queue then
  stand_in(table.concat({run.queue, run.skill, run.concurrency}, '/'), run)
  look_at(run, nil)
  return refuse('needs_slot', run.line)
end
if is_from_line then
  leave_line(run)
  if line ~= run.queue then announce(line) end
end

local is_thread_away = redis.call('HEXISTS', thread_key(run.thread), 'away') == 1
if run.holder ~= holder then
  if not is_ready(run) or is_outside_share(run) then return refuse('stale') end
  -- The end of the edit wakes it again, and if the editor dies, the reconciler does.
  local is_edited = redis.call('EXISTS', editor_key(run.thread)) == 1
  if is_edited or tonumber(run.crashes) >= crash_limit then
    look_at(run, now + RESEND_MS)
    return refuse(is_edited and 'stale' or 'suspect', run.id)
  end
  -- It waits for the blob store without a slot: see fetching.py.
  if is_thread_away and is_from_line and not run.fetched then
    unlist_as_ready(run)
    look_at(run, now + RESEND_MS)
    return refuse('archived', run.id .. ' ' .. run.thread)
  end
  -- An older worker must refuse it from now on, since it could not read this one's journal.
  if run.format ~= FORMAT then set(run, {first_format = run.format, format = FORMAT}) end
  list_as_running(run, holder)
  set(run, {holder = holder, channel = channel, epoch = run.epoch + 1, taken = now, fetched = false})
  if not run.ending then redis.call('HSET', thread_key(run.thread), 'last_run', run.id) end
  set_status(run, 'running', {worker = worker})
  look_at(run, now + lease)
end
if run.signals then redis.call('DEL', key(run, 'unread')) end
local may_have_parked = tonumber(run.ticket) > 1
return reply({
  cjson.encode(run),
  redis.call('HGET', key(run, 'data'), 'request') or '',
  redis.call('HVALS', key(run, 'journal')),
  redis.call('HGETALL', key(run, 'answers')),
  redis.call('SMEMBERS', thread_key(run.thread, 'discards')),
  is_thread_away and 1 or redis.call('EXISTS', thread_key(run.thread, 'files')),
  may_have_parked and {
    redis.call('HGETALL', key(run, 'parked')),
    redis.call('HGETALL', key(run, 'scopes')),
    redis.call('SMEMBERS', key(run, 'awaited')),
  } or {{}, {}, {}},
})
