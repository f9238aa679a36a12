#!lua flags=allow-oom
--include lib/webhooks.lua
-- Records how an attempt went. With no pause, it was the last.
local run, id, leased_until = load(ARGV[1]), ARGV[2], tonumber(ARGV[3])
local state, pause, details = ARGV[4], ARGV[5], ARGV[6]

local due = run and redis.call('ZSCORE', NOTICES_DUE, notice_entry(run, id))
-- Once the lease has gone to another worker, only a success is still news.
if not due or (tonumber(due) ~= leased_until and state ~= 'delivered') then return reply('ok') end

local attempt = redis.call('HINCRBY', key(run, 'attempts'), id, 1)
log(run, {type = 'webhook', id = id, state = state, attempt = attempt}, details)
if pause == '' then
  forget_notice(run, id)
else
  -- Never the lease's own time, by which this script would miss that it has run before.
  local again = now + pause
  set_due('notices:due', notice_entry(run, id), again == leased_until and again + 1 or again)
end
return reply('ok')
