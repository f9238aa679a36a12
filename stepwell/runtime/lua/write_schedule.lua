#!lua flags=allow-oom
--include lib/due.lua
-- Stores a schedule, with its next firing if it has one, or with no definition deletes it.
-- `seen` is the digest and the due time that the caller read, or '' to write whatever is there.
local id, next_time, definition, seen = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local definitions, due = KEYS[1] .. 'schedules', KEYS[1] .. 'schedules:due'

if seen ~= '' then
  local stored = redis.call('HGET', definitions, id)
  if not stored or seen ~= redis.sha1hex(stored) .. ' ' .. (redis.call('ZSCORE', due, id) or '') then
    return 0
  end
end
if next_time == '' then redis.call('ZREM', due, id) else set_due('schedules:due', id, next_time) end
if definition == '' then return redis.call('HDEL', definitions, id) end
redis.call('HSET', definitions, id, definition)
return 1
