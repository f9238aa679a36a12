#!lua flags=allow-oom
--include lib/due.lua
-- Stores a schedule, moves it from one firing to the next, or with no time deletes it.
local id, next_time, definition, fired = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local definitions, due = KEYS[1] .. 'schedules', KEYS[1] .. 'schedules:due'

if fired ~= '' and tonumber(redis.call('ZSCORE', due, id) or '') ~= tonumber(fired) then return 0 end
if next_time == '' then
  redis.call('HDEL', definitions, id)
  return redis.call('ZREM', due, id)
end
if definition ~= '' then redis.call('HSET', definitions, id, definition) end
set_due('schedules:due', id, next_time)
return 1
