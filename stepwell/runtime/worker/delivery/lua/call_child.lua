#!lua flags=allow-oom
--include ../../../lua/lifecycle.lua
--include ../../../lua/readers.lua
local fence, pause, fields, payload = arguments()

require_epoch(fence)
local parent = load(fence.run)
if parent.status ~= 'running' or redis.call('HEXISTS', key(parent, 'answers'), pause) == 1 then
  return reply()
end
if not fields then
  settle(parent, pause, {source = 'failed'}, payload)
  return reply()
end

local child = load(fields.id)
if not child then
  fields.reports_to, fields.priority, fields.root_order = pause, parent.priority, parent.root_order or parent.order
  enqueue(create(fields, payload))
  restrict(fields.thread, readers_of(parent.thread))  -- Its input comes from there.
elseif child.reports_to ~= pause then
  require_history(child)
  set(child, {reports_to = pause})
  if child.status == 'failed' and not child.undone then
    reopen(child)
  elseif ENDED[child.status] then
    report_to_parent(child)
  end
end
return reply()
