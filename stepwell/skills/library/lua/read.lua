#!lua flags=no-writes
-- ARGV: digest. Returns the version, or nothing.
--include lib/library.lua
return describe(ARGV[1])
