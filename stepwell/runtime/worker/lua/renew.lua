#!lua flags=allow-oom
--include ../../lua/run.lua
local lease, held = arguments()
local to_stop = {}
for _, each in ipairs(held) do
  local run = load_if_readable(each.run)
  local is_leased = run and run.holder == each.token
  if is_leased then extend_lease(run, lease) end
  if not is_leased or run.status ~= 'running' then table.insert(to_stop, each.token) end
end
return reply(to_stop)
