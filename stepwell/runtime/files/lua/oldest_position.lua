#!lua flags=no-writes
--include ../../lua/run.lua
--include ../../checkpoints/lua/lib/files.lua
local thread = arguments()
local keys = thread_keys(thread)
local oldest = log_length(keys)
-- Ids come from workers' clocks, so the first by id need not be the oldest.
for _, place in ipairs(redis.call('ZRANGEBYLEX', keys.order, '[ ', '(!', 'LIMIT', 0, 1000)) do
  oldest = math.min(oldest, position_at(keys, place:sub(2)))
end
return reply(oldest)
