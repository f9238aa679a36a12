--include lifecycle.lua
--include ../../checkpoints/lua/lib/thread_keys.lua

local RUN_PARTS = {'data', 'events', 'journal', 'answers', 'questions', 'scopes', 'deadlines',
                   'awaited', 'asking', 'children', 'steps', 'stretches'}

local function delete_thread_record(thread)
  local user = redis.call('HGET', thread_key(thread), 'user')
  set_labels(thread, '')
  redis.call('DEL', editor_key(thread))
  for _, index in ipairs({base .. 'threads:updated', base .. 'threads:due', unpack(thread_indexes_of(user))}) do
    redis.call('ZREM', index, thread)
  end
  redis.call('UNLINK', thread_key(thread), thread_key(thread, 'line'), thread_key(thread, 'discards'),
             unpack(checkpoint_keys(thread)))
  redis.pcall('PUBLISH', thread_key(thread), '')
end

-- A thread goes with its last run, unless it has an expiry of its own still to come.
local function delete_run(run)
  -- Its descendants lose their way up, and could never take their questions back.
  for _, asker in ipairs(redis.call('SMEMBERS', key(run, 'asking'))) do
    tell_ancestors(run, 'SREM', asker)
  end
  for _, index in ipairs(indexes_of(run)) do redis.call('ZREM', index, run.id) end
  for _, index in ipairs({'due', 'ended', 'runs:status:' .. run.status}) do
    redis.call('ZREM', base .. index, run.id)
  end
  if run.idempotency_key then redis.call('DEL', base .. 'idempotency:' .. run.idempotency_key) end
  forget_notices(run)
  for _, stretch in ipairs(redis.call('LRANGE', stretches_key(run), 0, -1)) do
    redis.call('HDEL', stretch_index(run.thread), header_of(stretch).id)
  end
  for _, part in ipairs(RUN_PARTS) do redis.call('UNLINK', key(run, part)) end
  redis.call('DEL', key(run))
  redis.pcall('PUBLISH', key(run), '')
  loaded[run.id] = nil
  if redis.call('EXISTS', thread_key(run.thread, 'runs')) == 0
      and not redis.call('ZSCORE', base .. 'threads:due', run.thread) then
    delete_thread_record(run.thread)
  elseif redis.call('HGET', thread_key(run.thread), 'last_run') == run.id then
    redis.call('HSET', thread_key(run.thread), 'version', run.version) -- To read its state with.
  end
end

-- For an ended run that nobody wants kept. Its webhook is told first.
local function discard(run)
  if redis.call('EXISTS', key(run, 'notices')) == 1 then return look_at(run, now + TEMPORARY_MS) end
  delete_run(run)
end

local function expire_thread(thread)
  local updated, ttl, lifetime = unpack(redis.call('HMGET', thread_key(thread), 'updated', 'ttl', 'lifetime'))
  local time = updated + (ttl or lifetime)
  -- It stays while it is in use, and a very short ttl must not keep the reconciler spinning.
  if redis.call('EXISTS', thread_key(thread, 'line')) == 1 then time = now + math.max(ttl or lifetime, 1000) end
  if time > now then return set_due('threads:due', thread, time) end
  redis.call('ZREM', base .. 'threads:due', thread)
  local runs = redis.call('ZRANGE', thread_key(thread, 'runs'), 0, -1)
  if #runs == 0 then return delete_thread_record(thread) end
  for _, id in ipairs(ttl and runs or {}) do delete_run(load(id)) end
end
