#!lua
-- ARGV: name, then a digest and a change for each version. Files stay, for runs in flight.
--include lib/library.lua
local name = ARGV[1]
local versions = {}

for i = 2, #ARGV, 2 do
  local digest = ARGV[i]
  if redis.call('HSETNX', key('version', digest), 'retired', 1) == 1 then
    if redis.call('HGET', LIVE, name) == digest then
      redis.call('HDEL', LIVE, name)
    end
    record_change(name, ARGV[i + 1])
  end
  table.insert(versions, describe(digest))
end
return versions
