#!lua flags=allow-oom
--include ../../../lua/lifecycle.lua
-- Begins a segment.
local run_id, seen, id, fingerprint, options, delay, webhook, answers = arguments()
local run = load(run_id)
if not run then return refuse('missing') end
if redis.call('HEXISTS', segment_index(run.thread), id) == 1 then return reply() end

for _, answer in ipairs(answers) do
  local asker = load(answer.asker)
  if asker then pass_deadlines(asker) end
  if not asker or redis.call('HEXISTS', key(asker, 'questions'), answer.question) == 0 then
    return refuse('moved_on')
  end
end
local can_go_on = run.status == 'failed' or waiting_on(run) == 'person'
if run.status == 'failed' and redis.call('HGET', thread_key(run.thread), 'abandoned') == run.id then
  return refuse('abandoned')
end
if run.status == 'failed' and run.undone then return refuse('undone') end
if redis.call('EXISTS', editor_key(run.thread)) == 1 then return refuse('being_edited') end
if current_run(run.thread) ~= run.id or not can_go_on or redis.call('LLEN', segments_key(run)) ~= seen then
  return refuse('moved_on')
end

require_history(run)
set(run, {resumed = begin_segment(run, {id = id, fingerprint = fingerprint}, options)})
if delay > 0 then set(run, {not_before = now + delay}) end
if webhook then set_webhook(run, webhook) end

for _, answer in ipairs(answers) do
  local asker = load(answer.asker)
  settle(asker, answer.question, {source = 'person'}, answer.packed)
  log(asker, {type = 'answer', question = answer.question}, answer.packed)
  go_on(asker)
end
if run.status == 'failed' then
  reopen(run)
elseif #answers == 0 then
  go_on(run)
end
return reply()
