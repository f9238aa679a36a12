--include ../../../lua/blobs.lua
-- A part that is in a pack leaves a pointer in its hash. See archive/packs.py.
-- `thread:<id>:packs` counts a thread's pointers by '<hash> <namespace>', and `packs` those threads.
local PACKS = KEYS[1] .. 'packs'

local function pack_of(part)
  return part:byte(1) == 2 and part:sub(2, 33)
end

-- The key that counts the pointers in a thread's `parts` or `payloads`, and the start of their fields.
local function pack_counts(key)
  local thread, kind = key:match('^(.*):(%a+)$')
  return thread .. ':packs', kind .. ' '
end

-- False once an upload's time is up.
local function is_pack_stored(namespace)
  return redis.call('HEXISTS', PACKS, namespace) == 1 or redis.call('ZSCORE', CHORES, 'upload ' .. namespace)
end

local function add_part(key, digest, part)
  local namespace = redis.call('HSETNX', key, digest, part) == 1 and pack_of(part)
  if not namespace then return end
  local counts, kind = pack_counts(key)
  if redis.call('HINCRBY', counts, kind .. namespace, 1) == 1 then
    redis.call('HINCRBY', PACKS, namespace, 1)
    take_upload(namespace)
  end
end

local function release_pack(counts, field)
  local namespace = field:match(' (.*)')
  redis.call('HDEL', counts, field)
  if redis.call('HINCRBY', PACKS, namespace, -1) > 0 then return end
  redis.call('HDEL', PACKS, namespace)
  drop_blobs(namespace)
end

local function remove_part(key, digest)
  local counts, kind = pack_counts(key)
  local namespace = redis.call('EXISTS', counts) == 1 and pack_of(redis.call('HGET', key, digest) or '')
  redis.call('HDEL', key, digest)
  if namespace and redis.call('HINCRBY', counts, kind .. namespace, -1) <= 0 then release_pack(counts, kind .. namespace) end
end

-- It needs only the counts, which are never archived.
local function remove_all_parts(key)
  local counts, kind = pack_counts(key)
  for _, field in ipairs(redis.call('HKEYS', counts)) do
    if field:sub(1, #kind) == kind then release_pack(counts, field) end
  end
  redis.call('UNLINK', key)
end
