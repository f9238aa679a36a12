#!lua
--include lib/library.lua
local name, retirements = arguments()
local versions = {}

for _, retirement in ipairs(retirements) do
  local digest = retirement.digest
  if redis.call('HSETNX', key('version', digest), 'retired', 1) == 1 then
    if redis.call('HGET', LIVE, name) == digest then
      redis.call('HDEL', LIVE, name)
    end
    record_change(name, retirement.change)
  end
  table.insert(versions, describe(digest))
end
return versions
