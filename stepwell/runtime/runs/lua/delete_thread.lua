#!lua flags=allow-oom
--include ../../lua/deletion.lua
-- Cancels the thread's runs. While one is winding down, or has yet to be undone, it deletes only
-- when the caller is late and has seen all progress, and even then not if it `spares_undo`.
local thread, is_late, seen, spares_undo = arguments()

local line = redis.call('LRANGE', thread_key(thread, 'line'), 0, -1)
local stopped = 0
for i = #line, 1, -1 do
  local run = load(line[i])
  if run then
    if not (ENDED[run.status] or run.ending) then stopped = stopped + 1 end
    cancel(run, 'thread deleted')
    forget_webhooks(run)  -- Now, or one could go out while a worker winds the run down.
  else
    redis.call('LREM', thread_key(thread, 'line'), 1, line[i])
  end
end

local runs, events, to_undo = runs_of(thread), 0, {}
-- How far the undos have got, and the runs whose effects nobody could undo after the deletion.
local progress, standing = 0, {}
for _, id in ipairs(runs) do
  local run = redis.call('HEXISTS', key({id = id}), 'undo_from') == 1 and load(id)
  local root = run and is_kept_for_parent(run)
  while root and ENDED[root.status] do root = undoable_parent(root) end
  if root or (run and run.ending) then table.insert(to_undo, run) end
  for _, each in ipairs({run or {}, root or {}}) do
    if each.ending then progress = progress + redis.call('LLEN', key(each, 'events')) end
  end
  if run and has_undo(run) then table.insert(standing, {run.id, run.skill}) end
end
local force = is_late and progress <= seen
if not force and (#to_undo > 0 or redis.call('EXISTS', thread_key(thread, 'line')) == 1) then
  return refuse('winding_down', stopped .. ' ' .. progress)
end
if spares_undo and #to_undo > 0 then return refuse('undoing', to_undo[1].id) end

local checkpoints = tonumber(redis.call('HGET', thread_key(thread), 'away') or redis.call('HLEN', thread_key(thread, 'checkpoints')))
for _, id in ipairs(runs) do
  events = events + (redis.call('HGET', key({id = id}), 'away') or redis.call('LLEN', key({id = id}, 'events')))
end
for _, run in ipairs(to_undo) do
  if run.ending then
    drop_holder(run)
    conclude(run, run.ending)
  end
end
delete_thread(thread)
-- Only now, or a parent would have it undone again.
for _, run in ipairs(to_undo) do tell_undoing_parent(run) end
return reply({stopped, #runs, events, checkpoints, standing, dropped})
