#!lua flags=allow-oom
--include ../../lua/run.lua
--include ../../lua/readers.lua
-- A run's questions and output reach its ancestors, so their threads are restricted too.
local fence, run_id, conditions = arguments()
require_epoch(fence)
local run = load(run_id)
while run do
  restrict(run.thread, conditions)
  run = run.parent and load(run.parent)
end
return reply()
