#!lua
--include lib/library.lua
local name, digest, change, seen = arguments()
local live = redis.call('HGET', LIVE, name) or ''

if live == seen and live ~= digest and has(digest, 'approved') then
  redis.call('HDEL', key('version', digest), 'retired')
  redis.call('HSET', LIVE, name, digest)
  record_change(name, change)
end
return describe(digest)
