#!lua flags=allow-oom
--include ../../lua/lifecycle.lua
-- After a restore: the journal may be older than what a run has done.
local run_id = arguments()
local run = load(run_id)
local had_holder = run.holder
if had_holder then drop_holder(run) end
if ENDED[run.status] then
  if had_holder then leave_thread(run) end
elseif not run.held then
  set(run, {held = 1})
  forget_webhooks(run)  -- Its questions cannot be answered now, and are told anew once released.
  set_status(run, 'waiting', {waiting_on = 'operator', reason = 'restored'})
  look_at(run, nil)
end
return reply()
