--include run.lua
-- A thread's status in the words of LangGraph's API, and the run that it has it from.
local function thread_status(thread)
  local next_run = redis.call('LINDEX', thread_key(thread, 'line'), 0)
  if next_run then
    local waits = waiting_on(load(next_run))
    return (waits == 'person' or waits == 'operator') and 'interrupted' or 'busy', load(next_run)
  end
  local last, abandoned = unpack(redis.call('HMGET', thread_key(thread), 'last_run', 'abandoned'))
  local run = last and load(last)
  return run and run.status == 'failed' and abandoned ~= last and 'error' or 'idle', run
end
