#!lua flags=allow-oom
--include lib/lifecycle.lua
-- Gives a thread back to its runs. `change` says what the edit did, and is empty if it failed.
local thread, epoch, change, question = ARGV[1], ARGV[2], cjson.decode(ARGV[3]), ARGV[4]

if redis.call('HGET', editor_key(thread), 'epoch') ~= epoch then return reply('ok') end
redis.call('DEL', editor_key(thread))

if change.version then
  redis.call('HSET', thread_key(thread), 'skill', change.skill, 'version', change.version)
  touch_thread(thread)
  keep_thread(thread, change.lifetime)
end
if change.abandoned then redis.call('HSET', thread_key(thread), 'abandoned', change.abandoned) end

local run = change.run and load(change.run)
local moves = change.as_node ~= nil
if run then log(run, {type = 'edited', checkpoint = change.checkpoint, as_node = change.as_node, moves = moves}) end
-- The steps that it was waiting in are gone, and with them their questions.
if run and moves and run.status == 'waiting' then
  redis.call('DEL', key(run, 'questions'), key(run, 'scopes'), key(run, 'deadlines'))
  local id = change.question
  if id then
    local header = {id = id, run = run.id, kind = 'breakpoint', asked = now, position = 0}
    redis.call('HSET', key(run, 'questions'), id, record(header, question))
    redis.call('HSET', key(run, 'scopes'), id, id)
    log(run, {type = 'question', id = id, kind = 'breakpoint'}, question)
  else
    go_on(run)
  end
end

local next_run = redis.call('LINDEX', thread_key(thread, 'line'), 0)
if next_run then wake(load(next_run)) end
return reply('ok')
