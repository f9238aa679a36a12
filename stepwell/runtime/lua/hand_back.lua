#!lua flags=allow-oom
--include lib/release.lua
-- ARGV: the fence, then the answers that a step turned down.
local run = release(ARGV[1], ARGV[2])
if run then
  for i = 3, #ARGV do redis.call('HDEL', key(run, 'answers'), ARGV[i]) end
  enqueue(run, {reason = #ARGV > 2 and 'answer refused' or 'handed back'})
end
return reply('ok')
