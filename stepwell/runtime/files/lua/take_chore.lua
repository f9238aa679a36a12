#!lua flags=allow-oom
--include ../../lua/run.lua
--include ../../lua/blobs.lua
-- The chore stays listed, and falls due again if whoever took it does not finish.
local chore = redis.call('ZRANGEBYSCORE', CHORES, '-inf', now, 'LIMIT', 0, 1)[1]
if not chore then return reply() end
redis.call('ZREM', CHORES, chore)
chore = chore:gsub('^upload ', 'drop ')
add_chore(chore, RETRY_MS)
return reply(chore)
