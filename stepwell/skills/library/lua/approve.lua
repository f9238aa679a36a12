#!lua
-- ARGV: name, digest, change, approver, inspection. A retired version stays retired.
--include lib/library.lua
local name, digest = ARGV[1], ARGV[2]

if not has(digest, 'retired') and redis.call('HGET', LIVE, name) ~= digest then
  redis.call('HSET', key('version', digest),
    'approved', 1, 'approved_by', ARGV[4], 'inspection', ARGV[5])
  go_live(name, digest)
  record_change(name, ARGV[3])
end
return describe(digest)
