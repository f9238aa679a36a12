-- Bringing signals and waits together, with `settle` and `go_on` from lifecycle.lua.
-- A signal becomes the answer to one pause, so every replay gets the same one.

local function hand_over(signal, run, wait)
  local content = redis.call('HGET', signal_key(signal.id), 'content')
  redis.call('ZREM', mailbox(signal.address), signal.id)
  redis.call('HSET', signal_key(signal.id), 'state', 'taken', 'run', run.id)
  set_signal_user(signal, run.user)
  redis.call('SADD', key(run, 'signals'), signal.id)
  redis.call('HSET', key(run, 'unread'), wait.id, signal.id) -- Until a worker takes the run.
  settle(run, wait.id, {source = 'signal', signal = signal.id, wait = wait}, content)
  log(run, {type = 'signal', wait = wait.id, signal = signal.id}, content)
  go_on(run)
end

-- To the oldest wait whose deadline has not passed, or else into the mailbox.
local function offer(signal)
  local index = base .. waits_index(signal.address)
  while true do
    local oldest = redis.call('ZRANGE', index, 0, 0)[1]
    if not oldest then break end
    local run_id, id = string.match(oldest, '(%S+) (%S+)')
    local run = load(run_id)
    if run then pass_deadlines(run) end
    local wait = run and redis.call('HGET', key(run, 'waits'), id)
    if wait then return hand_over(signal, run, header_of(wait)) end
    redis.call('ZREM', index, oldest)
  end
  redis.call('HSET', signal_key(signal.id), 'state', 'kept')
  redis.call('HDEL', signal_key(signal.id), 'run')
  redis.call('ZADD', mailbox(signal.address), signal.order, signal.id)
end

local function oldest_kept(address)
  while true do
    local id = redis.call('ZRANGE', mailbox(address), 0, 0)[1]
    local signal = id and load_signal(id)
    if not id or (signal and signal.state == 'kept') then return signal end
    redis.call('ZREM', mailbox(address), id)
  end
end

-- The wait goes on under a new id, with the place and the deadline that it had.
local function reject(run, earlier, about)
  local answer = header_of(redis.call('HGET', key(run, 'answers'), earlier))
  settle(run, earlier, {source = 'rejected'})
  if signal_taken_by(run, answer.signal) then
    redis.call('HSET', signal_key(answer.signal), 'state', 'rejected', 'rejection', about)
  end
  return answer.wait, answer.signal
end

-- For a run that parks. Gives whether a signal was there already.
local function begin_wait(run, pause)
  local asked = header_of(pause.question)
  local about = string.sub(pause.question, string.find(pause.question, '\n', 1, true) + 1)
  local index, wait, rejected = waits_index(asked.address)
  if asked.after then
    wait, rejected = reject(run, asked.after, about)
  else
    wait = {address = asked.address, order = string.format('%.0f', next_order(base .. index)),
            since = now, deadline = pause.wait and now + pause.wait}
  end
  wait.id = pause.id
  log(run, {type = rejected and 'signal_rejected' or 'signal_awaited', wait = wait.id, signal = rejected}, about)

  local member = run
  while member and not member.signals do
    set(member, {signals = 1})
    member = member.parent and load(member.parent)
  end

  local signal = oldest_kept(wait.address)
  if signal and tonumber(signal.sent) <= (wait.deadline or now) then
    hand_over(signal, run, wait)
    return true
  end
  redis.call('HSET', key(run, 'waits'), wait.id, record(wait, about))
  redis.call('ZADD', base .. index, wait.order, run.id .. ' ' .. wait.id)
  if wait.deadline then redis.call('ZADD', key(run, 'deadlines'), wait.deadline, wait.id) end
  return false
end

-- For a run that ends. No step can have seen an unread signal, so another wait may have it.
local function end_waits(run)
  if not run.signals then return end
  for _, id in ipairs(redis.call('HKEYS', key(run, 'waits'))) do unlist_wait(run, id) end
  local unread, returned = redis.call('HGETALL', key(run, 'unread')), {}
  redis.call('DEL', key(run, 'unread'))
  for i = 1, #unread, 2 do
    redis.call('HDEL', key(run, 'answers'), unread[i])
    log(run, {type = 'signal_returned', wait = unread[i], signal = unread[i + 1]})
    local signal = signal_taken_by(run, unread[i + 1])
    if signal then table.insert(returned, signal) end
  end
  table.sort(returned, function(a, b) return tonumber(a.order) < tonumber(b.order) end)
  for _, signal in ipairs(returned) do offer(signal) end
end
