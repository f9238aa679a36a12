#!lua flags=allow-oom
local queue, most, lease = arguments()
--include ../../lua/queue.lua

-- What a silent worker was handed has waited longest.
local messages = redis.call('ZRANGEBYSCORE', received, '-inf', now, 'LIMIT', 0, most)
local oldest = redis.call('ZPOPMIN', waiting, most - #messages)
for i = 1, #oldest, 2 do table.insert(messages, oldest[i]) end
for _, message in ipairs(messages) do redis.call('ZADD', received, now + lease, message) end

if #messages == most and redis.call('EXISTS', waiting) == 1 then ring() end
return messages
