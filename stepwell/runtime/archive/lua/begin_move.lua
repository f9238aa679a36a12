#!lua flags=allow-oom
--include lib.lua
local after, stay, token = arguments()
local BATCH, LEASE_MS, RECHECK_MS, GRACE_MS = 100, 30000, 1000, 3600000

-- Follows an index that is kept anyway, so that ending a run costs nothing more.
local function enlist(index, kind, up_to)
  local cursor = '(' .. (redis.call('HGET', base .. 'archive:cursors', index) or '-inf')
  local some = redis.call('ZRANGEBYSCORE', base .. index, cursor, string.format('(%d', up_to), 'WITHSCORES', 'LIMIT', 0, BATCH)
  if #some == 0 then return false end
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', base .. index, cursor, some[#some])) do
    redis.call('ZADD', DUE, 'NX', now, kind .. id)
  end
  redis.call('HSET', base .. 'archive:cursors', index, some[#some])
  return true
end

-- A bundle that is out of date stays a while, for a reader or a backup that has just learnt its name.
local function retire(record, archive)
  local waiting = {archive}
  for each in string.gmatch(redis.call('HGET', record, 'former') or '', '%S+') do
    if redis.call('ZSCORE', CHORES, 'drop ' .. each) then table.insert(waiting, each) end
  end
  add_chore('drop ' .. archive, GRACE_MS)
  redis.call('HSET', record, 'former', table.concat(waiting, ' '))
  redis.call('HDEL', record, 'archive')
end

local function begin(owner, unchanged)
  local record, keys = base .. owner, {}
  for _, part in ipairs(parts_of(owner)) do
    local kind, size = kind_and_size(record .. ':' .. part)
    if size > 0 then table.insert(keys, {part, kind, size, unpack(page_of(record .. ':' .. part, kind, 0))}) end
  end
  if #keys == 0 then return forget(owner) end
  local namespace = redis.sha1hex(string.format('%s %s %d', token, owner, micros)):sub(1, 32)
  drop_blobs(redis.call('HGET', record, 'draft'))
  redis.call('HSET', record, 'draft', namespace, 'unchanged', unchanged)
  -- Twice as long at each try, so that even a very large one is moved in the end.
  redis.call('ZADD', DUE, now + LEASE_MS + (now - unchanged), owner)
  return {owner, namespace, keys}
end

-- Gives a move, if the owner needs one now.
local function attend(owner)
  local record = base .. owner
  if redis.call('EXISTS', record) == 0 then return forget(owner) end
  local away, archive, unchanged, restored = unpack(redis.call('HMGET', record, 'away', 'archive', 'unchanged', 'restored'))
  if away then return evict(owner) end -- A restore was cut short.
  if archive and not unchanged then retire(record, archive) end

  local since = idle_since(owner)
  local due = since and math.max(since + after, (restored or 0) + stay) or now + math.max(after, RECHECK_MS)
  if due > now then
    redis.call('ZADD', DUE, due, owner)
  elseif archive and unchanged then
    evict(owner)
  else
    return begin(owner, unchanged or now)
  end
end

-- Before any move, so that one which always fails keeps no other from being listed.
local has_runs = enlist('ended', 'run:', now - after)
local has_threads = enlist('threads:updated', 'thread:', micros - after * 1000)

local owners = redis.call('ZRANGEBYSCORE', DUE, '-inf', now, 'LIMIT', 0, BATCH)
for _, owner in ipairs(owners) do
  -- First, so that a run which cannot be read holds up no other.
  redis.call('ZADD', DUE, now + LEASE_MS, owner)
  local move = attend(owner)
  if move then return {1, move} end
end
return {(#owners == BATCH or has_runs or has_threads) and 1 or 0, false}
