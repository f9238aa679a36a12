#!lua
-- ARGV: the tuned router, or an empty text for none. The new revision makes every process read it.
--include lib/library.lua
local router = KEYS[1] .. 'skills:router'
if ARGV[1] == '' then
  redis.call('DEL', router)
else
  redis.call('SET', router, ARGV[1])
end
local revision = redis.call('HGET', LIBRARY, 'revision') or ''
redis.call('HSET', LIBRARY, 'format', FORMAT, 'revision', redis.sha1hex(revision .. ARGV[1]))
return 1
