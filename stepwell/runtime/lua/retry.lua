#!lua flags=allow-oom
--include lib/lifecycle.lua
--include lib/version.lua
local run, token, move = load(ARGV[1]), ARGV[2], cjson.decode(ARGV[3])
if not run then return reply('missing') end
if run.retry_token == token then return reply('ok', snapshot(run)) end
if run.status ~= 'failed' and not run.held then return reply('not_failed', run.status) end
if not may_move(run, move) then return reply('moved_on') end

if not run.held then
  local later = redis.call('LINDEX', thread_key(run.thread, 'line'), 0)
    or redis.call('HGET', thread_key(run.thread), 'last_run')
  if later ~= run.id then return reply('overtaken', later) end
  if redis.call('HGET', thread_key(run.thread), 'abandoned') == run.id
      or redis.call('EXISTS', editor_key(run.thread)) == 1 then
    return reply('edited')
  end
end

move_run(run, move)
set(run, {retry_token = token})
if run.held then
  set(run, {held = false})
  enqueue(run, {reason = 'released'})
else
  reopen(run)
end
return reply('ok', snapshot(run))
