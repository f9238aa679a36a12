--include due.lua
-- Lua cannot reach the blob store, so it leaves chores for workers in `blobs:due`:
--   upload <namespace>         it is being filled, and is deleted if it finds no owner in time
--   drop <namespace>           delete it
--   again <namespace>          delete it once more, since a fenced worker's upload may land late
--   compact <thread> <length>  the thread was pruned when its log had that length
local CHORES = KEYS[1] .. 'blobs:due'
local RETRY_MS = 60000

-- The namespaces that this script has dropped.
local dropped = {}

local function add_chore(chore, delay)
  set_due('blobs:due', chore, now + delay)
end

local function namespace_of(thread)
  return redis.call('HGET', KEYS[1] .. 'thread:' .. thread, 'files')
end

-- The packs that are on their way to the blob store, or whose writer died on the way.
local function uploads_key(thread)
  return KEYS[1] .. 'thread:' .. thread .. ':uploads'
end

local function drop_blobs(namespace)
  if not namespace then return end
  add_chore('drop ' .. namespace, 0)
  table.insert(dropped, namespace)
end

-- False if the upload's time is up, so that its blobs may be gone.
local function take_upload(namespace)
  return redis.call('ZREM', CHORES, 'upload ' .. namespace) == 1
end
