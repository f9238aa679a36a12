#!lua flags=allow-oom
--include lib/queue.lua
-- ARGV: the queue, then messages. One that is waiting already keeps its place.
local newest = redis.call('ZRANGE', waiting, -1, -1, 'WITHSCORES')[2] or 0
for i = 2, #ARGV do redis.call('ZADD', waiting, 'NX', newest + i, ARGV[i]) end
ring()
