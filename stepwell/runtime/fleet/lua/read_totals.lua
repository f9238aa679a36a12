#!lua flags=no-writes
--include ../../lua/clock.lua
local unfinished = {}
for _, status in ipairs({'queued', 'running', 'waiting'}) do
  table.insert(unfinished, {status, redis.call('ZCARD', KEYS[1] .. 'runs:status:' .. status)})
end

local function overdue(indexes)
  local earliest = now
  for _, index in ipairs(indexes) do
    local time = redis.call('ZRANGE', KEYS[1] .. index, 0, 0, 'WITHSCORES')[2]
    earliest = math.min(earliest, tonumber(time or now))
  end
  return now - earliest
end

return {redis.call('HGETALL', KEYS[1] .. 'totals'), unfinished,
        overdue({'due', 'lines', 'schedules:due', 'notices:due'}), overdue({'archive:due'})}
