--include ../../../lua/archived.lua
--include ../../../lua/fence.lua
--include packs.lua

-- The names of all the keys below.
local THREAD_PARTS = {'checkpoints', 'order', 'heads', 'writes', 'parts', 'payloads', 'payload_uses',
                      'files', 'file_positions'}

-- `thread` is encoded. A checkpoint's *place* is '<namespace> <id>', both encoded.
local function thread_keys(thread)
  require_present('thread:' .. thread, unpack(redis.call('HMGET', KEYS[1] .. 'thread:' .. thread, 'away', 'unchanged')))
  local base = KEYS[1] .. 'thread:' .. thread .. ':'
  return {
    checkpoints = base .. 'checkpoints', -- place -> checkpoint
    order = base .. 'order',             -- places and their mirror images, sorted as text
    heads = base .. 'heads',             -- namespace -> its latest id, if that is not its greatest
    writes = base .. 'writes',           -- place -> n, and '<place> <1..n>' -> a task's writes
    parts = base .. 'parts',             -- digest -> part of a checkpoint or a write
    payloads = base .. 'payloads',       -- digest -> part of a run's input, output or events
    payload_uses = base .. 'payload_uses', -- a set: each such digest, joined to a run that holds it
    files = base .. 'files',             -- the changes to its files, oldest first
    file_positions = base .. 'file_positions', -- a root place, or a change's id -> a count of those
  }
end

-- Whether they are archived or not.
local function delete_state(thread)
  redis.call('UNLINK', trimmer_key(thread))
  for _, kind in ipairs({'parts', 'payloads'}) do remove_all_parts(KEYS[1] .. 'thread:' .. thread .. ':' .. kind) end
  for _, part in ipairs(THREAD_PARTS) do redis.call('UNLINK', KEYS[1] .. 'thread:' .. thread .. ':' .. part) end
end
