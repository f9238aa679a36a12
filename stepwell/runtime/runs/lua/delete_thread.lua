#!lua flags=allow-oom
--include ../../lua/deletion.lua
-- Cancels the thread's runs. While a worker is still winding one down it deletes only by force.
local thread, force = arguments()

local line = redis.call('LRANGE', thread_key(thread, 'line'), 0, -1)
local stopped = 0
for i = #line, 1, -1 do
  local run = load(line[i])
  if run then
    if not ENDED[run.status] then stopped = stopped + 1 end
    cancel(run, 'thread deleted')
    forget_webhooks(run)  -- Now, or one could go out while a worker winds the run down.
  else
    redis.call('LREM', thread_key(thread, 'line'), 1, line[i])
  end
end
if not force and redis.call('EXISTS', thread_key(thread, 'line')) == 1 then
  return refuse('winding_down', tostring(stopped))
end

local runs, events = redis.call('ZRANGE', thread_key(thread, 'runs'), 0, -1), 0
local checkpoints = redis.call('HLEN', thread_key(thread, 'checkpoints'))
for _, id in ipairs(runs) do
  events = events + redis.call('LLEN', key({id = id}, 'events'))
end
delete_thread(thread)
return reply({stopped, #runs, events, checkpoints, dropped})
