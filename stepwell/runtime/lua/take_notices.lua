#!lua flags=allow-oom
--include lib/webhooks.lua
-- Leases the notices that are due: each falls due again, unless its outcome is recorded in time.
local most, leased_until = tonumber(ARGV[1]), now + ARGV[2]

local taken = {}
for _, entry in ipairs(redis.call('ZRANGEBYSCORE', NOTICES_DUE, '-inf', now, 'LIMIT', 0, most)) do
  local run_id, id = string.match(entry, '^(%S+) (%S+)$')
  local run = load(run_id)
  local attempt = (redis.call('HGET', key(run, 'attempts'), id) or 0) + 1
  local notice = cmsgpack.unpack(redis.call('HGET', key(run, 'notices'), id))
  redis.call('ZADD', NOTICES_DUE, leased_until, entry)
  table.insert(taken, {run.id, id, attempt, leased_until, unpack(notice)})
end
return reply('ok', taken)
