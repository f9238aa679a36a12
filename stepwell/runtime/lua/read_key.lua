#!lua flags=no-writes
-- ARGV: a command that reads one of the tenant's keys. As a script, its reply can be metered.
return redis.call(unpack(ARGV))
