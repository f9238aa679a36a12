--include run.lua
-- A thread's own record: whose it is, and where it is indexed.

local function thread_indexes_of(user)
  return {base .. 'threads', base .. 'threads:user:' .. (user or '')}
end

-- A label is the digest of one key and value of a thread's metadata.
local function label_index(label)
  return base .. 'threads:label:' .. label
end

-- A place after all that these indexes have.
local function next_order(...)
  local order = micros
  for _, index in ipairs({...}) do
    order = math.max(order, (redis.call('ZRANGE', index, -1, -1, 'WITHSCORES')[2] or 0) + 1)
  end
  return order
end

local function state_updated(thread)
  local of_state, of_all = unpack(redis.call('HMGET', thread_key(thread), 'state_updated', 'updated'))
  return of_state or of_all or '0'
end

local function touch_thread(thread, only_metadata)
  if only_metadata then
    redis.call('HSET', thread_key(thread), 'state_updated', state_updated(thread))
  else
    redis.call('HDEL', thread_key(thread), 'state_updated')
  end
  redis.call('HSET', thread_key(thread), 'updated', now)
  redis.call('ZADD', base .. 'threads:updated', next_order(base .. 'threads:updated'), thread)
end

local function open_thread(thread, user)
  if redis.call('EXISTS', thread_key(thread)) == 1 then return end
  redis.call('HSET', thread_key(thread), 'user', user or '', 'created', now)
  local order = next_order(base .. 'threads')
  for _, index in ipairs(thread_indexes_of(user)) do redis.call('ZADD', index, order, thread) end
end

local function set_labels(thread, labels)
  for label in string.gmatch(redis.call('HGET', thread_key(thread), 'labels') or '', '%x+') do
    redis.call('ZREM', label_index(label), thread)
  end
  local order = redis.call('ZSCORE', base .. 'threads', thread)
  for label in string.gmatch(labels, '%x+') do redis.call('ZADD', label_index(label), order, thread) end
  redis.call('HSET', thread_key(thread), 'labels', labels)
end

-- A thread is named once a caller has addressed it, and may then come back to it at any time.
local NAMED = base .. 'threads:named'

local function note_as_named(thread)
  redis.call('ZADD', NAMED, redis.call('HGET', thread_key(thread), 'updated') or now, thread)
end

local function note_if_named(run)
  if run.thread ~= run.id then note_as_named(run.thread) end
end

-- A thread that was written to outside any run stays at least this long after its last change.
local function keep_thread(thread, lifetime)
  redis.call('HSET', thread_key(thread), 'lifetime', lifetime)
  set_due('threads:due', thread, now + math.min(redis.call('HGET', thread_key(thread), 'ttl') or lifetime, lifetime))
end

-- A thread's status in the words of LangGraph's API, and the run that it has it from.
local function thread_status(thread)
  local next_run = redis.call('LINDEX', thread_key(thread, 'line'), 0)
  if next_run then
    local waits = waiting_on(load(next_run))
    return (waits == 'person' or waits == 'operator') and 'interrupted' or 'busy', load(next_run)
  end
  local last, abandoned = unpack(redis.call('HMGET', thread_key(thread), 'last_run', 'abandoned'))
  local run = last and load(last)
  return run and run.status == 'failed' and abandoned ~= last and 'error' or 'idle', run
end
