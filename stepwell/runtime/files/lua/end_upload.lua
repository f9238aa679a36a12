#!lua flags=allow-oom
--include ../../lua/run.lua
--include ../../lua/blobs.lua
local namespace = arguments()
if not take_upload(namespace) then return reply(0) end
drop_blobs(namespace)
return reply(1)
