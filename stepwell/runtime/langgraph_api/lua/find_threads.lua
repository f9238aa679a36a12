#!lua flags=no-writes
--include ../../lua/thread.lua
--include ../../lua/readers.lua
-- One page of an index, or the threads that are named: those that match, each with its sort key.
local wanted, sort, index, direction, after, page = arguments()

local function matches(thread)
  local user, labels, skill, assistant = unpack(redis.call('HMGET', thread_key(thread), 'user', 'labels', 'skill', 'assistant'))
  local function has(label) return string.find(labels or '', label, 1, true) end
  if not user or (wanted.user and wanted.user ~= user) then return false end
  if wanted.groups and not may_read(thread, wanted.groups) then return false end
  for _, label in ipairs(wanted.labels) do
    if not has(label) then return false end
  end
  -- What a run has stamped on the thread overrides what its metadata says.
  local graph, asked = wanted.graph_id, wanted.assistant_id
  if graph and not (skill == graph.skill or (not skill and has(graph.label))) then return false end
  if asked and not (assistant == asked.id or (assistant == '' and skill == asked.default_of)
                    or (not assistant and has(asked.label))) then
    return false
  end
  return not wanted.status or wanted.status == thread_status(thread)
end

local function sort_key(thread)
  if sort == 'thread_id' then return thread end
  if sort == 'status' then return (thread_status(thread)) end
  if sort == 'state_updated_at' then return state_updated(thread) end
  return redis.call('ZSCORE', base .. (sort == 'updated_at' and 'threads:updated' or 'threads'), thread) or '0'
end

local threads = wanted.ids
  or direction == 'asc' and redis.call('ZRANGEBYSCORE', index, after, '+inf', 'LIMIT', 0, page)
  or redis.call('ZREVRANGEBYSCORE', index, after, '-inf', 'LIMIT', 0, page)
local found = {}
for _, thread in ipairs(threads) do
  if matches(thread) then table.insert(found, {thread, sort_key(thread)}) end
end
return reply({found, not wanted.ids and #threads == page and redis.call('ZSCORE', index, threads[page])})
