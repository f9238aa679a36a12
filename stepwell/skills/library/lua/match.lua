#!lua flags=no-writes
-- ARGV: name, and 'latest' or the start of a digest. Returns the versions that fit, oldest first.
--include lib/library.lua
local name, wanted = ARGV[1], ARGV[2]

if wanted == 'latest' then
  local live = redis.call('HGET', LIVE, name)
  return live and { describe(live) } or {}
end

local found = {}
for _, digest in ipairs(redis.call('LRANGE', key('versions', name), 0, -1)) do
  if string.sub(digest, 1, #wanted) == wanted then
    table.insert(found, describe(digest))
  end
end
return found
