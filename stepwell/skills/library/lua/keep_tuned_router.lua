#!lua
--include lib/library.lua
local packed = arguments()
local router = KEYS[1] .. 'skills:router'
if packed then redis.call('SET', router, packed) else redis.call('DEL', router) end
local revision = redis.call('HGET', LIBRARY, 'revision') or ''
redis.call('HSET', LIBRARY, 'format', FORMAT, 'revision', redis.sha1hex(revision .. (packed or '')))
