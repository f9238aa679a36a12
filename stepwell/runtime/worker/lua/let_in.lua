#!lua flags=allow-oom
--include ../../lua/lifecycle.lua
local run_id = arguments()
local run = load(run_id)
if run and is_ready(run) then
  set(run, {fetched = 1})
  wake(run)
end
return reply()
