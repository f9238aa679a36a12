#!lua flags=allow-oom
local queue, messages = arguments()
--include ../../lua/queue.lua
local newest = redis.call('ZRANGE', waiting, -1, -1, 'WITHSCORES')[2] or 0
for i, message in ipairs(messages) do redis.call('ZADD', waiting, 'NX', newest + i + 1, message) end
ring()
