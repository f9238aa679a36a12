--include lifecycle.lua

-- How each delivery ends. Gives nothing if the run was cancelled meanwhile, and so has ended.
local function release(fence)
  require_epoch(fence)
  local run = load(fence.run)
  drop_holder(run)
  set(run, {crashes = 0, seconds = run.seconds + (now - run.taken) / 1000})
  if not ENDED[run.status] then return run end
  leave_thread(run)
end
