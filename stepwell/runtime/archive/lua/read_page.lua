#!lua flags=no-writes
--include lib.lua
local owner, part, kind, cursor = arguments()
return page_of(base .. owner .. ':' .. part, kind, cursor)
