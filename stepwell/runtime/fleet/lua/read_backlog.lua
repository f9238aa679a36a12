#!lua flags=no-writes
--include ../../lua/clock.lua
--include ../../lua/ready.lua
local queues, from = {}, '-'
while true do
  local oldest = redis.call('ZRANGEBYLEX', READY, from, '+', 'LIMIT', 0, 1)[1]
  if not oldest then return queues end
  local queue, woken = string.match(oldest, '^(%S+) (%d+) ')
  from = '(' .. queue .. '!'  -- Sorts after the space, and before any character of a name.
  table.insert(queues, {queue, redis.call('ZLEXCOUNT', READY, '[' .. oldest, from), now - woken})
end
