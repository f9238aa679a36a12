#!lua flags=no-writes
--include lib/library.lua
local name, wanted = arguments()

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
