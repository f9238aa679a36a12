#!lua flags=allow-oom
--include ../../lua/webhooks.lua
local run_id, id, leased_until, state, pause, details = arguments()
local run = load(run_id)

local due = run and redis.call('ZSCORE', WEBHOOKS_DUE, webhook_entry(run, id))
-- Once the lease has gone to another worker, only a success is still news.
if not due or (tonumber(due) ~= leased_until and state ~= 'delivered') then return reply() end

local attempt = redis.call('HINCRBY', key(run, 'attempts'), id, 1)
log(run, {type = 'webhook', id = id, state = state, attempt = attempt}, details)
if not pause then
  forget_webhook(run, id)
else
  -- Never the lease's own time, by which this script would miss that it has run before.
  local again = now + pause
  set_due('notices:due', webhook_entry(run, id), again == leased_until and again + 1 or again)
end
return reply()
