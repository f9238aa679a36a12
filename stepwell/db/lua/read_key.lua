#!lua flags=no-writes
local command, key, options = arguments()
return redis.call(command, key, unpack(options))
