#!lua flags=no-writes
-- ARGV: the revision that the caller has. Returns the revision and, unless it is the same, the
-- live version of each skill and the one that was published last.
--include lib/library.lua
local revision = redis.call('HGET', LIBRARY, 'revision') or 'empty'
if revision == ARGV[1] then
  return { revision }
end

local versions = {}
local published = redis.call('HGETALL', PUBLISHED)
for i = 1, #published, 2 do
  local live = redis.call('HGET', LIVE, published[i])
  if live then
    table.insert(versions, describe(live))
  end
  if live ~= published[i + 1] then
    table.insert(versions, describe(published[i + 1]))
  end
end
return { revision, versions }
