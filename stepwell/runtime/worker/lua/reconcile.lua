#!lua flags=allow-oom
--include ../../lua/ended.lua
--include ../../lua/expiry.lua
--include ../../lua/drift_sample.lua
-- Whatever has fallen due: lost workers, deadlines, delays, lost wake-ups, old runs, signals and threads.
local leases_ended_by, max_crashes, crash_error, retention, batch, thread_retention = arguments()

-- In a function, since Lua allows 200 locals in each, and the includes take nearly all of these.
local function reconcile()
  local RECHECK_MS, PUT_OFF_MS = 250, 2000
  local THREADS_AT_ONCE = 20

  local function take_back(run)
    if not lose_holder(run) then return end
    set(run, {crashes = run.crashes + 1})
    count(run, 'takeover')
    if tonumber(run.crashes) < max_crashes then return enqueue(run, {reason = 'worker lost'}) end
    if run.ending then return stall_undo(run, run.stalled) end
    redis.call('HSET', key(run, 'data'), 'error', crash_error)
    keep_drift_sample(run, 'failed', run.tally)
    fail(run, 'worker lost')
  end

  local function attend(run, due_at)
    look_at(run, nil)
    if run.holder and due_at <= leases_ended_by then
      take_back(run)
    elseif run.holder then
      look_at(run, now + RECHECK_MS)
    elseif run.status == 'queued' then
      wake(run)
    elseif run.status == 'waiting' then
      if not pass_deadlines(run) then
        look_at(run, redis.call('ZRANGE', key(run, 'deadlines'), 0, 0, 'WITHSCORES')[2])
      end
    -- Redis does not undo a script that fails, so a release may have got only this far.
    elseif run.status == 'running' then
      enqueue(run, {reason = 'outcome not stored'})
    elseif not (run.away or redis.call('ZSCORE', base .. 'ended', run.id)) then
      conclude(run, run.status)
    elseif run.temporary then
      discard(run)
    end
  end

  local has_more, troubles, to_prune, to_trim = false, {}, {}, {}

  -- A member whose action fails is put off, for a worker that can read it or an operator to mend it.
  local function for_each_due(index, age, most, act)
    local due = redis.call('ZRANGEBYSCORE', base .. index, '-inf', now - age, 'WITHSCORES', 'LIMIT', 0, most)
    has_more = has_more or #due == 2 * most
    for i = 1, #due, 2 do
      local is_done, cause = pcall(act, due[i], tonumber(due[i + 1]))
      if not is_done then
        redis.call('ZADD', base .. index, now - age + PUT_OFF_MS, due[i])
        table.insert(troubles, {due[i], type(cause) == 'table' and cause.err or tostring(cause)})
      end
    end
  end

  -- 0.1.0 had no lines. What it left queued is woken anew.
  local left = redis.call('ZPOPMIN', base .. 'ready', batch)
  for i = 1, #left, 2 do redis.call('ZADD', base .. 'due', 'LT', now, id_in(left[i])) end

  for_each_due('due', 0, batch, function(id, due_at)
    local run = load(id)
    if run then attend(run, due_at) else look_at({id = id}, nil) end
  end)
  for_each_due('lines', 0, batch, function(line)
    if announce(line) then redis.call('ZADD', LINES, now + RESEND_MS, line) else redis.call('ZREM', LINES, line) end
  end)
  has_more = relist_archived(retention, batch) or has_more
  for_each_due('ended', retention, batch, function(id, ended)
    local run = load(id)
    if not run then
      redis.call('ZREM', base .. 'ended', id)
    elseif redis.call('EXISTS', key(run, 'notices')) == 1 then -- Its webhook is told first.
      redis.call('ZADD', base .. 'ended', now - retention + PUT_OFF_MS, id)
    else
      expire_run(run, ended, retention)
    end
  end)
  for_each_due('signals:due', 0, batch, delete_signal)
  if thread_retention then
    for_each_due('threads:named', thread_retention, batch, function(thread)
      expire_named_thread(thread, thread_retention)
    end)
  end
  for_each_due('threads:due', 0, math.min(batch, THREADS_AT_ONCE), function(thread)
    local is_to_prune, is_to_trim = age_thread(thread, retention)
    if is_to_prune then table.insert(to_prune, thread) end
    if is_to_trim then table.insert(to_trim, thread) end
  end)
  return reply({has_more and 1 or 0, troubles, to_prune, to_trim})
end

return reconcile()
