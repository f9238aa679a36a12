#!lua flags=allow-oom
--include ../../../lua/lifecycle.lua
-- Gives a thread back to its runs. `change` says what the edit did to one of them, if anything.
local thread, epoch, change, question = arguments()

if redis.call('HGET', editor_key(thread), 'epoch') ~= epoch then return reply() end
local run = change.run and load(change.run)
if run then require_history(run) end
redis.call('DEL', editor_key(thread))
if change.pruned then
  redis.call('HSET', thread_key(thread), 'pruned', change.pruned)
  redis.call('DEL', thread_key(thread, 'discards'))
  set_due('threads:due', thread, now)
end

local moves = change.as_node ~= nil
if run then log(run, {type = 'edited', checkpoint = change.checkpoint, as_node = change.as_node, moves = moves}) end
if run and moves and run.status == 'waiting' then
  if change.question then
    wait_at_breakpoint(run, change.question, question)
    log(run, {type = 'question', id = change.question, kind = 'breakpoint'}, question)
  else
    drop_questions(run)
    go_on(run)
  end
end

local next_run = redis.call('LINDEX', thread_key(thread, 'line'), 0)
if next_run then wake(load(next_run)) end
return reply()
