#!lua flags=allow-oom
local queue, most, shares = arguments()
--include ../../lua/queue.lua

if shares > 1 and redis.call('HLEN', counts) < most * shares then
  local waiting = 0
  for _, count in ipairs(redis.call('HVALS', counts)) do waiting = waiting + count end
  most = math.min(most, math.ceil(waiting / shares))
end

local received = {}
while #received < most do
  local wakeup = redis.call('LPOP', turns)
  if not wakeup then return received end
  table.insert(received, wakeup)
  if redis.call('HINCRBY', counts, wakeup, -1) > 0 then
    redis.call('RPUSH', turns, wakeup)
  else
    redis.call('HDEL', counts, wakeup)
  end
end
if redis.call('EXISTS', turns) == 1 then ring() end
return received
