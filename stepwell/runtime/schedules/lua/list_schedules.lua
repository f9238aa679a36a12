#!lua flags=no-writes
local ids = arguments()
-- Redis serves nobody else meanwhile, so it stops early once it has read this many bytes.
local MOST_BYTES = 100000

local headers, bytes = {}, 0
for i, id in ipairs(ids) do
  local stored = redis.call('HGET', KEYS[1] .. 'schedules', id) or ''
  headers[i] = string.match(stored, '^[^\n]*')
  bytes = bytes + #stored
  if bytes > MOST_BYTES then break end
end
return headers
