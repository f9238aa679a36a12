#!lua flags=allow-oom
--include lib/run.lua
--include lib/readers.lua

-- ARGV: the fence, a run, and the conditions that its thread's readers must meet from now on.
-- Its questions and its output reach its ancestors, so the same goes for their threads.
require_epoch(ARGV[1], ARGV[2])
local run = load(ARGV[3])
while run do
  restrict(run.thread, ARGV[4])
  run = run.parent and load(run.parent)
end
return reply('ok')
