--include ../../lua/blobs.lua
--include ../../lua/ended.lua
--include ../../lua/run.lua
--include ../../checkpoints/lua/lib/thread_keys.lua

local DUE = base .. 'archive:due'
local PAGE = 250

local function run_in(owner)
  local id = owner:match('^run:(.*)')
  return id and load(id)
end

local function thread_in(owner)
  return owner:match('^thread:(.*)')
end

-- The names of the keys that move, without their owner's. A reader of an output stops after `data`.
local function parts_of(owner)
  if thread_in(owner) then return THREAD_PARTS end
  -- A child may yet report to a parent that can be retried.
  return {'data', 'events', 'recording', 'journal', 'steps', run_in(owner).status == 'succeeded' and 'answers' or nil}
end

local SIZE_COMMANDS = {hash = 'HLEN', list = 'LLEN', set = 'SCARD', zset = 'ZCARD'}

local function kind_and_size(name)
  local kind = redis.call('TYPE', name).ok
  return kind, kind == 'none' and 0 or redis.call(SIZE_COMMANDS[kind], name)
end

local SCAN_COMMANDS = {hash = 'HSCAN', set = 'SSCAN', zset = 'ZSCAN'}

-- The next cursor, which is '0' at the end, and some items.
local function page_of(name, kind, cursor)
  if kind ~= 'list' then return redis.call(SCAN_COMMANDS[kind], name, cursor, 'COUNT', PAGE) end
  local items = redis.call('LRANGE', name, cursor, cursor + PAGE - 1)
  return {#items == PAGE and tostring(cursor + PAGE) or '0', items}
end

-- Since when nothing has needed it, or nil while something does.
local function idle_since(owner)
  local thread, run = thread_in(owner), run_in(owner)
  if thread then
    if redis.call('EXISTS', thread_key(thread, 'line'), editor_key(thread)) > 0 then return nil end
    return tonumber(redis.call('HGET', thread_key(thread), 'updated') or 0)
  end
  if not ENDED[run.status] or run.holder or redis.call('EXISTS', key(run, 'notices'), key(run, 'undo')) > 0 then
    return nil
  end
  return tonumber(run.updated)
end

local function forget(owner)
  redis.call('ZREM', DUE, owner)
end

-- What only a run that is under way has a use for.
local TRANSIENT = {channel = true, logged = true, woken = true, restored = true, unchanged = true}

-- For an owner whose `archive` holds all that its keys do.
local function evict(owner)
  local record, run = base .. owner, run_in(owner)
  -- An erase reports these counts. After a restore that was cut short, it has them already.
  local _, count = kind_and_size(record .. (run and ':events' or ':checkpoints'))
  redis.call('HSETNX', record, 'away', count)
  for _, part in ipairs(parts_of(owner)) do redis.call('UNLINK', record .. ':' .. part) end
  if run then unlist_as_ended(run) else fold_runs(thread_in(owner)) end
  -- Written anew, since a hash that once had a long value never gets its compact encoding back.
  local fields, usual = redis.call('HGETALL', record), run and usual_fields(run.id) or {}
  redis.call('DEL', record)
  for i = 1, #fields, 2 do
    local name, value = fields[i], fields[i + 1]
    if not TRANSIENT[name] and value ~= usual[name] then redis.call('HSET', record, name, value) end
  end
  forget(owner)
end
