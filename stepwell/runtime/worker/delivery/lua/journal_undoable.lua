#!lua flags=allow-oom
--include ../../../lua/lifecycle.lua
--include ../../../checkpoints/lua/lib/files.lua
--include ../../../checkpoints/lua/lib/places.lua
-- As journal.lua, for entries that change what the run has to undo.
local fence, is_intent, change, undone, details, entries = arguments()
require_epoch(fence)
local writer = load(fence.run)
if is_intent and writer.status ~= 'running' then return redis.error_reply('FENCED') end

-- An ancestor that has ended may have to undo these entries.
local ancestor = undoable_parent(writer)
while ancestor do
  require_history(ancestor)
  if not ancestor.undo_from then thread_keys(ancestor.thread) end
  ancestor = undoable_parent(ancestor)
end

local function list_for_undo(run, member)
  local last = last_to_undo(run)
  if last[1] ~= member then redis.call('ZADD', key(run, 'undo'), (last[2] or 0) + 1, member) end
  if not run.undo_from then set(run, {undo_from = latest_id(thread_keys(run.thread), '') or ''}) end
  if run.status == 'failed' or run.status == 'cancelled' then set(run, {undo = 'kept'}) end
  local parent = undoable_parent(run)
  if not parent then return end
  list_for_undo(parent, 'run ' .. run.id)
  -- It failed with nothing to undo, and left this child running. A retried child is an operator's.
  if parent.status == 'failed' and not (parent.keeps or run.retry_token) then begin_undo(parent, 'failed') end
end

-- An ancestor learns the names, and not the arguments, which its readers may have no right to.
local function note_undone(run, payload)
  log(run, {type = 'undone', run = writer.id, effect = undone.effect, undo = undone.undo, state = undone.state}, payload)
  -- One that raised does not rule out a retry, which asks before it calls again.
  if undone.state == 'undone' or undone.state == 'left' then set(run, {undone = 1}) end
  if undone.state == 'left' or undone.state == 'raised' then set(run, {left = 1}) end
  local parent = run.parent and load(run.parent)
  if parent and parent.ending then note_undone(parent) end
end

if change then append_changes(thread_keys(writer.thread), change) end
for _, entry in ipairs(entries) do
  redis.call('HSET', key(writer, 'journal'), entry.id, entry.packed)
  if entry.stands then
    -- An effect that the undo itself has settled keeps its place.
    if not (writer.ending and writer.status == 'running') then list_for_undo(writer, entry.id) end
  elseif entry.stands == false and unlist_for_undo(writer, entry.id) and undone then
    note_undone(writer, details)
  end
end
return reply()
