--include approvals.lua
--include canary.lua
--include mailbox.lua
--include thread.lua
--include webhooks.lua
-- The changes that several transitions share.

-- Time for a reader who was cut off to come back for the result.
local TEMPORARY_MS = 60000

local function is_next_on_thread(run)
  return redis.call('LINDEX', thread_key(run.thread, 'line'), 0) == run.id
end

local function is_ready(run)
  return run.status == 'queued' and not run.holder and tonumber(run.not_before or 0) <= now and is_next_on_thread(run)
end

local function wake(run)
  if is_ready(run) then
    unlist_as_ready(run)
    set(run, {ticket = run.ticket + 1, woken = now})
    list_as_ready(run)
    look_at(run, nil)
  elseif run.status == 'queued' and not run.holder and is_next_on_thread(run) then
    look_at(run, run.not_before)
  end
end

local function enqueue(run, details)
  set_status(run, 'queued', details)
  look_at(run, nil)
  wake(run)
end

-- Raising the epoch fences whatever the former holder still has under way.
local function drop_holder(run)
  unlist_as_running(run)
  set(run, {holder = false, epoch = run.epoch + 1})
end

local function close_pause(run, id)
  unassign(run, id)
  unlist_wait(run, id)
  redis.call('HDEL', key(run, 'questions'), id)
  redis.call('HDEL', key(run, 'scopes'), id)
  redis.call('ZREM', key(run, 'deadlines'), id)
end

local function drop_questions(run)
  unassign_all(run)
  redis.call('DEL', key(run, 'questions'), key(run, 'scopes'), key(run, 'deadlines'))
end

-- For a run whose state is edited, so that the steps it was waiting in are gone.
local function wait_at_breakpoint(run, id, question)
  drop_questions(run)
  local header = {id = id, run = run.id, kind = 'breakpoint', asked = now, position = 0}
  redis.call('HSET', key(run, 'questions'), id, record(header, question))
  redis.call('HSET', key(run, 'scopes'), id, id)
end

local function settle(run, id, header, payload)
  header.retries = tonumber(run.retries)
  -- The archive leaves the answers of a run that a child may report to.
  redis.call('HSET', key(run) .. ':answers', id, record(header, payload))
  close_pause(run, id)
end

local function go_on(run)
  if run.status == 'waiting' and not run.held then enqueue(run) end
end

local function pass_deadlines(run)
  local passed = redis.call('ZRANGEBYSCORE', key(run, 'deadlines'), '-inf', now)
  for _, id in ipairs(passed) do
    if redis.call('HEXISTS', key(run, 'questions'), id) == 1 then
      log(run, {type = 'deadline', question = id})
    elseif redis.call('HEXISTS', key(run, 'waits'), id) == 1 then
      log(run, {type = 'signal_timeout', wait = id})
    end
    settle(run, id, {source = 'deadline'})
  end
  if #passed > 0 then go_on(run) end
  return #passed > 0
end

--include signals.lua

local function report_to_parent(run)
  local parent = run.parent and load(run.parent)
  if not parent or parent.status == 'succeeded' then return end
  local result = redis.call('HGET', key(run, 'data'), run.status == 'failed' and 'error' or 'output')
  settle(parent, run.reports_to, {source = run.status, undone = run.undone}, result or '')
  -- The parent reads its whole round each time it wakes, so it sleeps until its last child is done.
  local awaited = key(parent, 'awaited')
  if redis.call('SREM', awaited, run.reports_to) == 1
      and (run.status ~= 'succeeded' or redis.call('EXISTS', awaited) == 0) then
    go_on(parent)
  end
end

-- An ended run keeps its place until no worker is running it, so that runs never overlap.
local function leave_thread(run)
  local line = thread_key(run.thread, 'line')
  local was_next = is_next_on_thread(run)
  redis.call('LREM', line, 1, run.id)
  touch_thread(run.thread)
  note_if_named(run)
  redis.call('ZADD', base .. 'ended', now, run.id)
  redis.pcall('PUBLISH', key(run), '')
  look_at(run, run.temporary and now + TEMPORARY_MS)
  local following = was_next and redis.call('LINDEX', line, 0)
  if following then
    local next_run = load_if_readable(following)
    if next_run then wake(next_run) else set_due('due', following, now) end
    redis.pcall('PUBLISH', thread_key(run.thread), '')
  end
end

local function count(run, what)
  redis.call('HINCRBY', base .. 'totals', what .. ' ' .. run.skill, 1)
end

local function drop_pauses(run)
  end_waits(run)
  unassign_all(run)
  redis.call('DEL', key(run, 'questions'), key(run, 'scopes'), key(run, 'deadlines'), key(run, 'awaited'),
             key(run, 'parked'))
end

local function conclude(run, status, details)
  if not run.counted then count(run, status) end
  drop_pauses(run)
  set(run, {held = false, counted = false})
  set_status(run, status, details)
  notify_of_end(run)
  report_to_parent(run)
  if not run.holder then leave_thread(run) end
end

--include undo.lua

-- The thread's next run removes its checkpoints.
local function roll_back(run)
  if run.counted then return end -- It had ended before its undo began, and later runs may build on it.
  redis.call('SADD', thread_key(run.thread, 'discards'), run.id)
  set(run, {rolled_back = 1})
end

local function reopen(run)
  redis.call('HDEL', key(run, 'data'), 'error')
  redis.call('ZREM', base .. 'ended', run.id)
  redis.call('RPUSH', thread_key(run.thread, 'line'), run.id)
  set(run, {retries = run.retries + 1, crashes = 0, seconds = 0, undo = false, left = false})
  enqueue(run, {reason = 'retry'})
end

-- Apart from its status's, for a script that adds the run or removes it.
local function indexes_of(run)
  local indexes = {base .. 'runs:skill:' .. run.skill, unfolded_runs(run.thread)}
  if run.user then table.insert(indexes, base .. 'runs:user:' .. run.user) end
  if run.parent then table.insert(indexes, key({id = run.parent}, 'children')) end
  return indexes
end

-- `fields` are the run's own: id, skill, version, queue, thread, and the optional ones.
local function create(fields, request)
  local order = next_order(unpack(indexes_of_all_runs()))
  local run = {id = fields.id}
  loaded[run.id] = run
  set(run, fields)
  -- A deleted run's id can come back, and the epochs that its workers held must not.
  set(run, {format = FORMAT, order = order, created = now, epoch = now, ticket = 0, crashes = 0,
            retries = 0, seconds = 0})
  redis.call('HSET', key(run, 'data'), 'request', request)
  for _, index in ipairs(indexes_of(run)) do redis.call('ZADD', index, order, run.id) end

  open_thread(run.thread, run.user)
  redis.call('HSET', thread_key(run.thread), 'skill', run.skill, 'assistant', run.assistant or '')
  if run.side then canary.note(run, 'side', run.side) end
  touch_thread(run.thread)
  redis.call('RPUSH', thread_key(run.thread, 'line'), run.id)
  redis.pcall('PUBLISH', thread_key(run.thread), '')
  return run
end

-- How each delivery ends. Gives nothing if the run was cancelled meanwhile.
local function release(fence)
  require_epoch(fence)
  local run = load(fence.run)
  set(run, {crashes = 0, stalled = false, seconds = run.seconds + (now - run.taken) / 1000})
  return lose_holder(run) and run
end
