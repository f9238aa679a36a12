#!lua flags=no-writes
-- Each of these schedules that exists: its id, definition, due time, and `seen` for a write.
local found = {}
for _, id in ipairs(ARGV) do
  local stored = redis.call('HGET', KEYS[1] .. 'schedules', id)
  local due = redis.call('ZSCORE', KEYS[1] .. 'schedules:due', id) or ''
  if stored then table.insert(found, {id, stored, due, redis.sha1hex(stored) .. ' ' .. due}) end
end
return found
