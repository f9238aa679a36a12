#!lua flags=allow-oom
--include ../../lua/blobs.lua
local namespace = arguments()
local UPLOAD_MS = 86400000
add_chore('upload ' .. namespace, UPLOAD_MS)
