--include run.lua
-- A trim reads the thread's whole history, so it waits for more runs to expire: a day, by default.
local function plan_trim(thread, after, retention)
  redis.call('HSETNX', thread_key(thread), 'trim_at', after + math.ceil(retention / 32))
  local time = tonumber(redis.call('HGET', thread_key(thread), 'trim_at'))
  local due = redis.call('ZSCORE', base .. 'threads:due', thread)
  if not due or time < tonumber(due) then set_due('threads:due', thread, time) end
end
