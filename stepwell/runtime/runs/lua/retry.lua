#!lua flags=allow-oom
--include ../../lua/lifecycle.lua
--include ../../lua/version.lua
local run_id, token, move = arguments()
local run = load(run_id)
if not run then return refuse('missing') end
if run.retry_token == token then return reply(snapshot(run)) end
if (run.undone or run.ending) and not run.held then return refuse('undone') end
if run.status ~= 'failed' and not run.held then return refuse('not_failed', run.status) end
if not may_move(run, move) then return refuse('moved_on') end

if not run.held then
  local later = current_run(run.thread)
  if later ~= run.id then return refuse('overtaken', later) end
  if redis.call('HGET', thread_key(run.thread), 'abandoned') == run.id
      or redis.call('EXISTS', editor_key(run.thread)) == 1 then
    return refuse('edited')
  end
end

require_history(run)
move_run(run, move)
set(run, {retry_token = token})
if run.held then
  set(run, {held = false})
  enqueue(run, {reason = 'released'})
else
  reopen(run)
end
return reply(snapshot(run))
