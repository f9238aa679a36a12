--include lifecycle.lua
--include ../../checkpoints/lua/lib/thread_keys.lua

local RUN_PARTS = {'data', 'events', 'journal', 'answers', 'questions', 'scopes', 'deadlines',
                   'awaited', 'asking', 'children', 'steps'}

local function delete_thread_record(thread)
  local user = redis.call('HGET', thread_key(thread), 'user')
  for _, index in ipairs(thread_indexes_of(user ~= '' and user)) do
    redis.call('ZREM', index, thread)
  end
  redis.call('UNLINK', thread_key(thread), thread_key(thread, 'line'), thread_key(thread, 'discards'),
             unpack(checkpoint_keys(thread)))
end

-- A thread goes with its last run.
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
  for _, part in ipairs(RUN_PARTS) do redis.call('UNLINK', key(run, part)) end
  redis.call('DEL', key(run))
  redis.call('PUBLISH', key(run), '')
  loaded[run.id] = nil
  if redis.call('EXISTS', thread_key(run.thread, 'runs')) == 0 then delete_thread_record(run.thread) end
end
