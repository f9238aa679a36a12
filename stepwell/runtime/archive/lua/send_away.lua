#!lua flags=allow-oom
--include lib.lua
local owner = arguments()
local archive, unchanged = unpack(redis.call('HMGET', base .. owner, 'archive', 'unchanged'))
if archive and unchanged and idle_since(owner) then evict(owner) end
