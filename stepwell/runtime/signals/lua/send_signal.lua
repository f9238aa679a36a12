#!lua
--include ../../lua/lifecycle.lua
-- Without allow-oom: a signal may find no run, and a full Redis must not keep it.
local id, address, fingerprint, user, keep_for, retention, content = arguments()

local first = load_signal(id)
if first and first.fingerprint ~= fingerprint then return refuse('key_reused') end
if not first then
  local order = next_order(base .. 'signals')
  redis.call('HSET', signal_key(id), 'address', address, 'order', order, 'state', 'kept', 'sent', now,
             'expires', now + keep_for, 'fingerprint', fingerprint, 'content', content)
  redis.call('ZADD', base .. 'signals', order, id)
  set_due('signals:due', id, now + math.max(keep_for, retention))
  set_signal_user(load_signal(id), user)
  offer(load_signal(id))
end
return reply(cjson.encode(load_signal(id)))
