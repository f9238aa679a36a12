#!lua flags=no-writes
--include lib/library.lua
local digest = arguments()
return describe(digest)
