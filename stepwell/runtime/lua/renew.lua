#!lua flags=allow-oom
--include lib/run.lua
-- ARGV: the lease, then pairs of run and holder. Gives the holders that should stop.
local to_stop = {}
for i = 2, #ARGV, 2 do
  local run, holder = load_if_readable(ARGV[i]), ARGV[i + 1]
  local is_held = run and run.holder == holder
  if is_held then extend_lease(run, ARGV[1]) end
  if not is_held or run.status ~= 'running' then table.insert(to_stop, holder) end
end
return reply('ok', to_stop)
