#!lua flags=allow-oom
--include ../../../lua/giving_way.lua
local fence, changed_waits, pauses = arguments()
local run = release(fence)
if not run then return reply() end

local awaited, deadlines, scopes = key(run, 'awaited'), key(run, 'deadlines'), key(run, 'scopes')
local paused_scopes, can_go_on, a_child_succeeded = {}, false, false
local audiences, is_paused_for, is_open = {}, {}, {}

local function has_ended(id)
  local answer = redis.call('HGET', key(run, 'answers'), id)
  if answer and header_of(answer).source == 'succeeded' then
    a_child_succeeded = true
  elseif answer then
    can_go_on = true
  end
  return answer
end

local function begin_pause(n, pause)
  local id, kind = pause.id, pause.kind
  if kind == 'child' then
    redis.call('SADD', awaited, id)
  elseif kind == 'signal' then
    if redis.call('HSETNX', scopes, id, pause.scope) == 1 and begin_wait(run, pause) then can_go_on = true end
  elseif redis.call('HSETNX', scopes, id, pause.scope) == 1 then
    local deadline = pause.wait and now + pause.wait
    if deadline then redis.call('ZADD', deadlines, deadline, id) end
    if kind ~= 'timer' then
      local header = {id = id, run = run.id, kind = kind, deadline = deadline, asked = now, position = 5 * n - 2}
      redis.call('HSET', key(run, 'questions'), id, record(header, pause.question))
      log(run, {type = 'question', id = id, kind = kind}, pause.question)
      audiences[id] = pause.audience
    end
  end
end

local open, children = redis.call('HGETALL', scopes), redis.call('SMEMBERS', awaited)
for i = 1, #open, 2 do is_open[open[i]] = true end
for _, id in ipairs(children) do is_open[id] = true end

for n, pause in ipairs(pauses) do
  paused_scopes[pause.scope], is_paused_for[pause.id] = true, true
  if not has_ended(pause.id) then begin_pause(n, pause) end
end
assign(run, audiences)

-- The pauses that were open when the worker took the run come only as waits.
local parked = key(run, 'parked')
for id, wait in pairs(changed_waits) do
  if wait == '' then redis.call('HDEL', parked, id) else redis.call('HSET', parked, id, wait) end
end
local waits = redis.call('HGETALL', parked)
for i = 1, #waits, 2 do
  local id = waits[i]
  if not (is_paused_for[id] or is_open[id] or has_ended(id)) then can_go_on = true end
  paused_scopes[cjson.decode(waits[i + 1])[2]], is_paused_for[id] = true, true
end

for _, id in ipairs(children) do
  if not is_paused_for[id] then redis.call('SREM', awaited, id) end
end
-- A pause stays open for as long as its step is paused, even if this replay did not get to it.
for i = 1, #open, 2 do
  if not paused_scopes[open[i + 1]] then close_pause(run, open[i]) end
end

local awaits_children = redis.call('EXISTS', awaited) == 1
if can_go_on or (a_child_succeeded and not awaits_children) then
  enqueue(run)
else
  local has_questions = redis.call('EXISTS', key(run, 'questions')) == 1
  local has_waits = redis.call('EXISTS', key(run, 'waits')) == 1
  local reason = has_questions and 'person' or has_waits and 'signal' or awaits_children and 'child' or 'timer'
  set_status(run, 'waiting', {waiting_on = reason})
  notify_of_pause(run)
  look_at(run, redis.call('ZRANGE', deadlines, 0, 0, 'WITHSCORES')[2])
  give_way(run)
end
return reply()
