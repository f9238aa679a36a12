#!lua flags=allow-oom
--include lib/lifecycle.lua
-- Begins a stretch. ARGV: the run, how many later stretches the caller saw, the new one's id,
-- fingerprint, options, delay and webhook, then for each answer its asker, question and value.
local run, seen, id, fingerprint = load(ARGV[1]), tonumber(ARGV[2]), ARGV[3], ARGV[4]
local options, delay, webhook, FIRST_ANSWER = ARGV[5], tonumber(ARGV[6]), ARGV[7], 8
if not run then return reply('missing') end
if redis.call('HEXISTS', stretch_index(run.thread), id) == 1 then return reply('ok') end

for i = FIRST_ANSWER, #ARGV, 3 do
  local asker = load(ARGV[i])
  if asker then pass_deadlines(asker) end
  if not asker or redis.call('HEXISTS', key(asker, 'questions'), ARGV[i + 1]) == 0 then
    return reply('moved_on')
  end
end
local is_next = redis.call('LINDEX', thread_key(run.thread, 'line'), 0)
  or redis.call('HGET', thread_key(run.thread), 'last_run')
local can_go_on = run.status == 'failed' or waiting_on(run) == 'person'
if run.status == 'failed' and redis.call('HGET', thread_key(run.thread), 'abandoned') == run.id then
  return reply('abandoned')
end
if redis.call('EXISTS', editor_key(run.thread)) == 1 then return reply('being_edited') end
if is_next ~= run.id or not can_go_on or redis.call('LLEN', stretches_key(run)) ~= seen then
  return reply('moved_on')
end

set(run, {resumed = begin_stretch(run, {id = id, fingerprint = fingerprint}, options)})
if delay > 0 then set(run, {not_before = now + delay}) end
if webhook ~= '' then set_webhook(run, webhook) end

for i = FIRST_ANSWER, #ARGV, 3 do
  local asker, question, answer = load(ARGV[i]), ARGV[i + 1], ARGV[i + 2]
  settle(asker, question, {source = 'person'}, answer)
  log(asker, {type = 'answer', question = question}, answer)
  go_on(asker)
end
if run.status == 'failed' then
  reopen(run)
elseif #ARGV < FIRST_ANSWER then
  go_on(run)
end
return reply('ok')
