#!lua flags=no-writes
local owner = arguments()
local away, archive = unpack(redis.call('HMGET', KEYS[1] .. owner, 'away', 'archive'))
return away and archive
