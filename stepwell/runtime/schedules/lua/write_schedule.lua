#!lua flags=allow-oom
--include ../../lua/due.lua
local id, next_time, definition, seen = arguments()
local definitions, due = KEYS[1] .. 'schedules', KEYS[1] .. 'schedules:due'

if seen then
  local stored = redis.call('HGET', definitions, id)
  if not stored or seen ~= redis.sha1hex(stored) .. ' ' .. (redis.call('ZSCORE', due, id) or '') then
    return 0
  end
end
if next_time then set_due('schedules:due', id, next_time) else redis.call('ZREM', due, id) end
if not definition then return redis.call('HDEL', definitions, id) end
redis.call('HSET', definitions, id, definition)
return 1
