#!lua
-- ARGV: name, digest, change, the digest that the caller saw live. Does nothing if that has moved.
--include lib/library.lua
local name, digest = ARGV[1], ARGV[2]
local live = redis.call('HGET', LIVE, name) or ''

if live == ARGV[4] and live ~= digest and has(digest, 'approved') then
  redis.call('HDEL', key('version', digest), 'retired')
  redis.call('HSET', LIVE, name, digest)
  record_change(name, ARGV[3])
end
return describe(digest)
