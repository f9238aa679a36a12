#!lua flags=allow-oom
--include ../../lua/blobs.lua
local namespace = arguments()
if not take_upload(namespace) then return 0 end
drop_blobs(namespace)
return 1
