#!lua flags=allow-oom
--include lib/release.lua
--include lib/giving_way.lua
-- ARGV: the fence, then for each pause its id, kind, scope, milliseconds and question.
local run = release(ARGV[1], ARGV[2])
if not run then return reply('ok') end

local awaited, deadlines, scopes = key(run, 'awaited'), key(run, 'deadlines'), key(run, 'scopes')
local paused_scopes, can_go_on, a_child_succeeded = {}, false, false
redis.call('DEL', awaited)

for i = 3, #ARGV, 5 do
  local id, kind, scope, wait, question = unpack(ARGV, i, i + 4)
  paused_scopes[scope] = true
  local answer = redis.call('HGET', key(run, 'answers'), id)
  if answer and header_of(answer).source == 'succeeded' then
    a_child_succeeded = true
  elseif answer then
    can_go_on = true
  elseif kind == 'child' then
    redis.call('SADD', awaited, id)
  elseif redis.call('HSETNX', scopes, id, scope) == 1 then
    local deadline = wait ~= '' and now + wait or nil
    if deadline then redis.call('ZADD', deadlines, deadline, id) end
    if kind ~= 'timer' then
      local header = {id = id, run = run.id, kind = kind, deadline = deadline, asked = now, position = i}
      redis.call('HSET', key(run, 'questions'), id, record(header, question))
      log(run, {type = 'question', id = id, kind = kind}, question)
    end
  end
end

-- A pause stays open for as long as its step is paused, even if this replay did not get to it.
local open = redis.call('HGETALL', scopes)
for i = 1, #open, 2 do
  if not paused_scopes[open[i + 1]] then close_pause(run, open[i]) end
end

local awaits_children = redis.call('EXISTS', awaited) == 1
if can_go_on or (a_child_succeeded and not awaits_children) then
  enqueue(run)
else
  local has_questions = redis.call('EXISTS', key(run, 'questions')) == 1
  set_status(run, 'waiting', {waiting_on = has_questions and 'person' or awaits_children and 'child' or 'timer'})
  notify_of_pause(run)
  look_at(run, redis.call('ZRANGE', deadlines, 0, 0, 'WITHSCORES')[2])
  give_way(run)
end
return reply('ok')
