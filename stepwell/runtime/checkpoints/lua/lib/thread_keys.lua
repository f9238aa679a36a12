-- `thread` is encoded. A checkpoint's *place* is '<namespace> <id>', both encoded.
local function thread_keys(thread)
  local base = KEYS[1] .. 'thread:' .. thread .. ':'
  return {
    checkpoints = base .. 'checkpoints', -- place -> checkpoint
    order = base .. 'order',             -- places and their mirror images, sorted as text
    heads = base .. 'heads',             -- namespace -> its latest id, if that is not its greatest
    writes = base .. 'writes',           -- place -> n, and '<place> <1..n>' -> a task's writes
    parts = base .. 'parts',             -- digest -> part of a checkpoint or a write
    payloads = base .. 'payloads',       -- digest -> part of a run's input, output or events
    files = base .. 'files',             -- the changes to its files, oldest first
    file_positions = base .. 'file_positions', -- a root place, or a change's id -> a count of those
  }
end

-- Every key that holds checkpoints, payloads or files of the thread.
local function checkpoint_keys(thread)
  local keys = thread_keys(thread)
  return {keys.checkpoints, keys.order, keys.heads, keys.writes, keys.parts, keys.payloads,
          keys.files, keys.file_positions}
end
