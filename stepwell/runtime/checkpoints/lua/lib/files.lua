--include thread_keys.lua
-- A thread's log of changes to its files. stepwell/blobs/changes.py says what they mean.

-- A position also counts the changes that a trim has dropped from the start.
local function count_dropped(keys)
  return tonumber(redis.call('HGET', keys.file_positions, 'dropped') or 0)
end

local function log_length(keys)
  return count_dropped(keys) + redis.call('LLEN', keys.files)
end

-- A script that is sent twice appends once.
local function append_change(keys, id, change)
  if redis.call('HSETNX', keys.file_positions, id, log_length(keys)) == 1 then
    redis.call('RPUSH', keys.files, change)
  end
end

-- Each is an id of 32 bytes, a length, and that many sealed bytes.
local function append_changes(keys, changes)
  local at = 1
  while at <= #changes do
    local id, change
    id, change, at = struct.unpack('>c32I4c0', changes, at)
    append_change(keys, id, change)
  end
end

-- For a change that names no file, and so needs no seal.
local function append_mark(keys, mark)
  if redis.call('EXISTS', keys.files) == 1 then append_change(keys, mark.id, cjson.encode(mark)) end
end

-- How long the log was when a root checkpoint was stored.
local function position_at(keys, checkpoint)
  return tonumber(redis.call('HGET', keys.file_positions, ' ' .. checkpoint) or 0)
end

local function rewind(keys, id, checkpoint, run)
  append_mark(keys, {kind = 'rewind', id = 'rewind:' .. id, seen = position_at(keys, checkpoint), run = run})
end
