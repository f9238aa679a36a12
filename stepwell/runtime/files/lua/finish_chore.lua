#!lua flags=allow-oom
--include ../../lua/run.lua
--include ../../lua/blobs.lua
local chore = arguments()
local AGAIN_MS = 3600000
local namespace = chore:match('^drop (.*)')
if redis.call('ZREM', CHORES, chore) == 1 and namespace then add_chore('again ' .. namespace, AGAIN_MS) end
return reply()
