--include blobs.lua
--include lifecycle.lua
--include ../checkpoints/lua/lib/thread_keys.lua

local RUN_PARTS = {'data', 'events', 'journal', 'answers', 'questions', 'scopes', 'deadlines',
                   'awaited', 'asking', 'children', 'steps', 'stretches', 'cached', 'undo',
                   'waits', 'unread', 'signals', 'recording', 'parked'}

local function drop_archive(owner)
  for _, namespaces in ipairs(redis.call('HMGET', base .. owner, 'archive', 'draft', 'former')) do
    for namespace in string.gmatch(namespaces or '', '%S+') do drop_blobs(namespace) end
  end
  redis.call('ZREM', base .. 'archive:due', owner)
end

local function delete_thread_record(thread)
  local user = redis.call('HGET', thread_key(thread), 'user')
  drop_blobs(namespace_of(thread))
  drop_blobs(redis.call('HGET', thread_key(thread), 'next_files'))
  for _, namespace in ipairs(redis.call('SMEMBERS', uploads_key(thread))) do
    if take_upload(namespace) then drop_blobs(namespace) end
  end
  drop_archive('thread:' .. thread)
  delete_state(thread)
  set_labels(thread, '')
  redis.call('DEL', editor_key(thread), thread_key(thread, 'approvals'), uploads_key(thread))
  for _, index in ipairs({base .. 'threads:updated', base .. 'threads:due', NAMED, unpack(thread_indexes_of(user))}) do
    redis.call('ZREM', index, thread)
  end
  redis.call('UNLINK', thread_key(thread), thread_key(thread, 'line'), thread_key(thread, 'discards'), thread_key(thread, 'undone'),
             runs_key(thread), thread_key(thread, 'journals'), thread_key(thread, 'starts'))
  redis.pcall('PUBLISH', thread_key(thread), '')
end

local function is_named(thread)
  -- The index came after 0.1.0, which left a token on the threads that callers created.
  return redis.call('ZSCORE', NAMED, thread) or redis.call('HEXISTS', thread_key(thread), 'token') == 1
end

local function has_state(thread)
  return redis.call('HEXISTS', thread_key(thread), 'away') == 1
    or redis.call('EXISTS', thread_key(thread, 'checkpoints'), thread_key(thread, 'files')) > 0
end

local function outlives_its_runs(thread)
  return redis.call('HEXISTS', thread_key(thread), 'lifetime') == 1 or (is_named(thread) and has_state(thread))
end

-- For a thread that outlives its last run. See expiry.lua for what becomes of it.
local function leave_without_runs(thread, keys)
  remove_all_parts(keys.payloads)
  redis.call('UNLINK', keys.payload_uses)
  redis.call('HDEL', thread_key(thread), 'trim_at')
  set_due('threads:due', thread, now)
end

local function delete_run_record(run)
  unlist_as_running(run)
  -- Its descendants lose their way up, and could never take their questions back.
  for _, asker in ipairs(redis.call('SMEMBERS', key(run, 'asking'))) do
    tell_ancestors(run, 'SREM', asker)
  end
  for _, index in ipairs(indexes_of(run)) do redis.call('ZREM', index, run.id) end
  for _, index in ipairs({'due', 'ended', 'runs', 'runs:status:' .. run.status,
                          'runs:feedback:any', 'runs:feedback:negative', 'runs:feedback:positive'}) do
    redis.call('ZREM', base .. index, run.id)
  end
  if run.idempotency_key then redis.call('DEL', base .. 'idempotency:' .. run.idempotency_key) end
  unassign_all(run)
  forget_webhooks(run)
  blank_signals_of(run)
  drop_blobs(run.upload)
  redis.call('HDEL', thread_key(run.thread, 'starts'), run.id)
  drop_archive('run:' .. run.id)
  for _, segment in ipairs(redis.call('LRANGE', segments_key(run), 0, -1)) do
    redis.call('HDEL', segment_index(run.thread), header_of(segment).id)
    redis.call('HDEL', base .. 'stretches', header_of(segment).id)
  end
  for _, name in ipairs(redis.call('SMEMBERS', key(run, 'cached'))) do
    redis.call('UNLINK', base .. 'cache:' .. name)
  end
  for _, part in ipairs(RUN_PARTS) do redis.call('UNLINK', key(run) .. ':' .. part) end
  redis.call('DEL', key(run))
  redis.pcall('PUBLISH', key(run), '')
  loaded[run.id] = nil
end

-- A thread goes with its last run, unless there is a reason to keep it. One that stays is first
-- given what `bequeath` has for it.
local function delete_run(run, bequeath)
  note_if_named(run)
  local is_last = count_runs(run.thread) == (has_run(run.thread, run.id) and 1 or 0)
  if is_last and not outlives_its_runs(run.thread) then
    delete_run_record(run)
    return delete_thread_record(run.thread)
  end
  -- This fails while the thread is archived, so it comes before anything is changed.
  local keys = is_last and thread_keys(run.thread)
  if bequeath then bequeath(run) end
  delete_run_record(run)
  if redis.call('HGET', thread_key(run.thread), 'last_run') == run.id then
    redis.call('HSET', thread_key(run.thread), 'version', run.version) -- To read its state with.
  end
  if is_last then leave_without_runs(run.thread, keys) end
end

-- What is left of a run whose hash Redis has lost. Only its thread still says whose it was.
local function delete_remains(id, thread)
  local skill, user = unpack(redis.call('HMGET', thread_key(thread), 'skill', 'user'))
  for _, status in ipairs({'queued', 'running', 'waiting', 'succeeded', 'failed', 'cancelled'}) do
    redis.call('ZREM', base .. 'runs:status:' .. status, id)
  end
  delete_run_record({id = id, thread = thread, skill = skill or '', user = user, status = '', version = '', notices = 0})
end

local function delete_thread(thread)
  for _, id in ipairs(runs_of(thread)) do
    local run = load(id)
    if run then delete_run_record(run) else delete_remains(id, thread) end
  end
  delete_thread_record(thread)
end

-- For an ended run that nobody wants kept. Its webhook is told first.
local function discard(run)
  if redis.call('EXISTS', key(run, 'notices')) == 1 then return look_at(run, now + TEMPORARY_MS) end
  delete_run(run)
end
