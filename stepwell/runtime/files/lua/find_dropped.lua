#!lua flags=no-writes
--include ../../lua/run.lua
--include ../../lua/blobs.lua
-- The namespaces to delete, also those that a worker has begun on.
local found = {}
for _, chore in ipairs(redis.call('ZRANGEBYSCORE', CHORES, '-inf', now + RETRY_MS)) do
  found[#found + 1] = chore:match('^drop (.*)')
end
return reply(found)
