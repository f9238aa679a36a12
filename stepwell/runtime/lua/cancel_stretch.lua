#!lua flags=allow-oom
--include lib/lifecycle.lua
-- Cancels a run, but only on behalf of its present stretch: a late request must not hit the next.
local run, number, action = load(ARGV[1]), tonumber(ARGV[2]), ARGV[3]
if not run then return reply('missing') end
local is_over = redis.call('LLEN', stretches_key(run)) ~= number
  or (ENDED[run.status] and run.status ~= 'cancelled')
if is_over or (action == 'abandon' and has_stopped(run)) then return reply('over') end

if action == 'rollback' then
  -- A later run has built on it.
  if ENDED[run.status] and run.taken and redis.call('HGET', thread_key(run.thread), 'last_run') ~= run.id then
    return reply('over')
  end
  roll_back(run)
end
cancel(run, action)
return reply('ok')
