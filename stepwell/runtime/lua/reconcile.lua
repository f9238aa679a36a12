#!lua flags=allow-oom
--include lib/deletion.lua
--include lib/tally.lua
-- Whatever has fallen due: lost workers, deadlines, delays, lost messages and old runs.
local may_expire_leases, max_crashes = ARGV[1] == '1', tonumber(ARGV[2])
local crash_error, retention, batch = ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5])
local LONGEST_RESEND_MS, RECHECK_MS = 600000, 250

local function take_back(run)
  drop_holder(run)
  if ENDED[run.status] then return leave_thread(run) end
  set(run, {crashes = run.crashes + 1})
  count(run, 'takeover')
  if tonumber(run.crashes) < max_crashes then return enqueue(run, {reason = 'worker lost'}) end
  redis.call('HSET', key(run, 'data'), 'error', crash_error)
  keep_tally(run, 'failed', run.tally)
  conclude(run, 'failed', {reason = 'worker lost'})
end

-- The message may only be waiting its turn, so each look comes later than the one before.
local function send_again(run)
  if not run.woken or not is_ready(run) then return wake(run) end
  send(run)
  look_at(run, now + math.min(math.max(3 * (now - run.woken), FIRST_RESEND_MS), LONGEST_RESEND_MS))
end

local due = redis.call('ZRANGEBYSCORE', base .. 'due', '-inf', now, 'LIMIT', 0, batch)
for _, id in ipairs(due) do
  local run = load(id)
  look_at(run, nil)
  if run.holder and may_expire_leases then
    take_back(run)
  elseif run.holder then
    look_at(run, now + RECHECK_MS)
  elseif run.status == 'queued' then
    send_again(run)
  elseif run.status == 'waiting' then
    pass_deadlines(run)
  elseif run.temporary then
    discard(run)
  end
end

local expired = redis.call('ZRANGEBYSCORE', base .. 'ended', '-inf', now - retention, 'LIMIT', 0, batch)
for _, id in ipairs(expired) do delete_run(load(id)) end
local idle = redis.call('ZRANGEBYSCORE', base .. 'threads:due', '-inf', now, 'LIMIT', 0, batch)
for _, thread in ipairs(idle) do expire_thread(thread) end
return reply('ok', math.max(#due, #expired, #idle) == batch and 1 or 0)
