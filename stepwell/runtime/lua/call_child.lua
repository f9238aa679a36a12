#!lua flags=allow-oom
--include lib/lifecycle.lua
--include lib/readers.lua
-- With no fields, the call was refused, and the payload says why.
local pause, fields, payload = ARGV[3], ARGV[4], ARGV[5]

require_epoch(ARGV[1], ARGV[2])
local parent = load(ARGV[1])
if parent.status ~= 'running' or redis.call('HEXISTS', key(parent, 'answers'), pause) == 1 then
  return reply('ok')
end
if fields == '' then
  settle(parent, pause, {source = 'failed'}, payload)
  return reply('ok')
end

fields = cjson.decode(fields)
local child = load(fields.id)
if not child then
  fields.reports_to = pause
  enqueue(create(fields, payload))
  restrict(fields.thread, readers_of(parent.thread))  -- Its input comes from there.
elseif child.reports_to ~= pause then
  set(child, {reports_to = pause})
  if child.status == 'failed' then
    reopen(child)
  elseif ENDED[child.status] then
    report_to_parent(child)
  end
end
return reply('ok')
