#!lua flags=allow-oom
--include ../../lua/fence.lua
--include lib/files.lua
local thread, fence, runs = arguments()
require_epoch(fence)
for _, run in ipairs(runs) do
  append_mark(thread_keys(thread), {kind = 'rollback', id = 'rollback:' .. run, run = run})
end
