#!lua flags=allow-oom
--include ../../lua/webhooks.lua
-- Leases the webhooks that are due: each falls due again, unless its outcome is recorded in time.
local most, lease = arguments()
local leased_until = now + lease

local taken = {}
for _, entry in ipairs(redis.call('ZRANGEBYSCORE', WEBHOOKS_DUE, '-inf', now, 'LIMIT', 0, most)) do
  local run_id, id = string.match(entry, '^(%S+) (%S+)$')
  redis.call('ZADD', WEBHOOKS_DUE, leased_until, entry)
  local stored = redis.call('HGET', key({id = run_id}, 'notices'), id)
  if not stored or redis.call('EXISTS', key({id = run_id})) == 0 then
    forget_webhook({id = run_id}, id)
  elseif load_if_readable(run_id) then
    local attempt = (redis.call('HGET', key({id = run_id}, 'attempts'), id) or 0) + 1
    table.insert(taken, {run_id, id, attempt, leased_until, unpack(cmsgpack.unpack(stored))})
  end
end
return reply(taken)
