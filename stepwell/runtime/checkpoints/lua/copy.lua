#!lua flags=allow-oom
--include ../../lua/fence.lua
--include ../../lua/readers.lua
--include lib/thread_keys.lua
--include lib/parts.lua
--include lib/places.lua
local thread, fence, to_thread, bare, places = arguments()
local source, target = thread_keys(thread), thread_keys(to_thread)
require_epoch(fence)

local rows, digests = {}, {}
for _, place in ipairs(places) do
  local checkpoint = redis.call('HGET', source.checkpoints, place)
  if not checkpoint then
    return 0
  end
  local batches = place == bare and {} or read_writes(source, place)
  rows[#rows + 1] = {place = place, checkpoint = checkpoint, batches = batches}
  add_children(digests, checkpoint)
  for _, batch in ipairs(batches) do
    add_children(digests, batch)
  end
end
local parts = reachable_parts(source.parts, digests)
if not parts then
  return 0
end

restrict(to_thread, readers_of(thread))
-- A fork was checked when it was submitted. A whole copy holds what undone effects returned.
local undone = bare == '' and redis.call('HGETALL', KEYS[1] .. 'thread:' .. thread .. ':undone') or {}
for i = 1, #undone, 2 do
  redis.call('HSET', KEYS[1] .. 'thread:' .. to_thread .. ':undone', undone[i], undone[i + 1])
end
for i = 1, #parts, 2 do
  add_part(target.parts, parts[i], parts[i + 1])
end
local latest = {}
for _, row in ipairs(rows) do
  -- What the target has already, from a first sending of this script, may have moved on since.
  if redis.call('HEXISTS', target.checkpoints, row.place) == 0 then
    add_checkpoint(target, row.place, row.checkpoint)
    for n, batch in ipairs(row.batches) do
      redis.call('HSET', target.writes, row.place, n, row.place .. ' ' .. n, batch)
    end
    local namespace, id = split_place(row.place)
    latest[namespace] = id
  end
end
for namespace, id in pairs(latest) do
  set_latest(target, namespace, id)
end
return 1
