-- A thread's runs, by their order. They are a sorted set, whose key costs more than its first entry.
-- So the archive deletes a set that has only the thread's `last_run`, and marks the thread `sole`.

local function runs_key(thread)
  return KEYS[1] .. 'thread:' .. thread .. ':runs'
end

-- Its id and its order, if the thread has no set.
local function sole_run(thread)
  local is_sole, id = unpack(redis.call('HMGET', KEYS[1] .. 'thread:' .. thread, 'sole', 'last_run'))
  if not is_sole then return nil end
  return id, redis.call('HGET', KEYS[1] .. 'run:' .. id, 'order') or '0'
end

local function count_runs(thread)
  return sole_run(thread) and 1 or redis.call('ZCARD', runs_key(thread))
end

local function runs_of(thread)
  local id = sole_run(thread)
  return id and {id} or redis.call('ZRANGE', runs_key(thread), 0, -1)
end

local function has_run(thread, id)
  return redis.call('ZSCORE', runs_key(thread), id) or sole_run(thread) == id
end

-- Ids and orders in turn, from the order `from` towards `to`, which may be the lesser. Both count.
local function page_of_runs(thread, from, to, most)
  local id, order = sole_run(thread)
  if id then return (order - from) * (order - to) <= 0 and {id, order} or {} end
  local command = tonumber(from) <= tonumber(to) and 'ZRANGEBYSCORE' or 'ZREVRANGEBYSCORE'
  return redis.call(command, runs_key(thread), from, to, 'WITHSCORES', 'LIMIT', 0, most)
end

local function fold_runs(thread)
  local record, ids = KEYS[1] .. 'thread:' .. thread, redis.call('ZRANGE', runs_key(thread), 0, 1)
  if #ids ~= 1 or ids[1] ~= redis.call('HGET', record, 'last_run') then return end
  redis.call('HSET', record, 'sole', 1)
  redis.call('DEL', runs_key(thread))
end

-- The set's key, for a script that changes it.
local function unfolded_runs(thread)
  local id, order = sole_run(thread)
  if id then
    redis.call('ZADD', runs_key(thread), order, id)
    redis.call('HDEL', KEYS[1] .. 'thread:' .. thread, 'sole')
  end
  return runs_key(thread)
end
