#!lua flags=no-writes
-- ARGV: cursor, pattern. As a script, it reaches the Cluster node that holds the tenant.
return redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 1000)
