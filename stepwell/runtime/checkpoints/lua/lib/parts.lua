--include ../../../lua/fence.lua
--include packs.lua
-- A stored part's descendants are all stored. Every write and every sweep keeps that true.
local DIGEST_BYTES = 16
local PARTS_A_COMMAND = 1000

-- Appends to `digests` those that a stored value refers to. See pieces.py for the layout.
local function add_children(digests, value)
  if value:byte(1) ~= 1 then
    return -- A count of writes, a pointer, or another format, which the reader refuses.
  end
  for i = 0, struct.unpack('>I4', value, 2) - 1 do
    local at = 6 + i * DIGEST_BYTES
    digests[#digests + 1] = value:sub(at, at + DIGEST_BYTES - 1)
  end
end

-- A sweep that is under way may have found these parts unused. See sweeping.py.
local function spare_parts(key, relied_on, parts)
  local thread, kind = key:match('^thread:([^:]*):(.*)', #KEYS[1] + 1)
  local trimmer, digests = trimmer_key(thread), {}
  if redis.call('EXISTS', trimmer) == 0 then return end
  for at = 1, #relied_on, DIGEST_BYTES do digests[#digests + 1] = relied_on:sub(at, at + DIGEST_BYTES - 1) end
  for _, part in ipairs(parts) do digests[#digests + 1] = part.digest end
  while #digests > 0 do
    local digest = table.remove(digests)
    if redis.call('HSETNX', trimmer, kind .. digest, '') == 1 then
      add_children(digests, redis.call('HGET', key, digest) or '')
    end
  end
end

-- Stores the new `parts`. `relied_on` holds the digests that the writer believes to be there
-- already. If one has been swept since, nothing is stored.
local function store_parts(key, relied_on, parts)
  for at = 1, #relied_on, DIGEST_BYTES do
    if redis.call('HEXISTS', key, relied_on:sub(at, at + DIGEST_BYTES - 1)) == 0 then
      return false
    end
  end
  for _, part in ipairs(parts) do
    if pack_of(part.sealed) and not is_pack_stored(pack_of(part.sealed)) then return false end
  end
  for _, part in ipairs(parts) do add_part(key, part.digest, part.sealed) end
  if #relied_on + #parts > 0 then spare_parts(key, relied_on, parts) end
  return true
end

-- The parts named by `digests`, which is used up, and their descendants: as a list of digest, part,
-- digest, ... and as a set of digests. Nil if one is missing. `held` has the digests of the parts
-- whose descendants are not wanted.
local function reachable_parts(key, digests, held)
  local parts, seen, is_held = {}, {}, {}
  for at = 1, held and #held or 0, DIGEST_BYTES do
    is_held[held:sub(at, at + DIGEST_BYTES - 1)] = true
  end
  while #digests > 0 do
    local asked = {}
    while #digests > 0 and #asked < PARTS_A_COMMAND do
      local digest = table.remove(digests)
      if not seen[digest] then
        seen[digest] = true
        asked[#asked + 1] = digest
      end
    end
    for i, part in ipairs(#asked > 0 and redis.call('HMGET', key, unpack(asked)) or {}) do
      if not part then
        return nil
      end
      parts[#parts + 1] = asked[i]
      parts[#parts + 1] = part
      if not is_held[asked[i]] then add_children(digests, part) end
    end
  end
  return parts, seen
end
