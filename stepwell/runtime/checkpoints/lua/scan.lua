#!lua flags=no-writes
local cursor, pattern = arguments()
return redis.call('SCAN', cursor, 'MATCH', pattern, 'COUNT', 1000)
