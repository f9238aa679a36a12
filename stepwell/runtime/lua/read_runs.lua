#!lua flags=no-writes
--include lib/run.lua
local found = {}
for _, id in ipairs(ARGV) do
  local run = load(id)
  if run then table.insert(found, snapshot(run)) end
end
return reply('ok', found)
