#!lua flags=allow-oom
--include lib/release.lua
--include lib/tally.lua
local status, result, tally = ARGV[3], ARGV[4], ARGV[5]

local run = release(ARGV[1], ARGV[2])
if run then
  redis.call('HSET', key(run, 'data'), status == 'failed' and 'error' or 'output', result)
  -- Only a failed run can go on, so only it needs what a replay reads.
  if status == 'succeeded' then
    redis.call('UNLINK', key(run, 'journal'), key(run, 'steps'))
  end
  keep_tally(run, status, tally)
  conclude(run, status)
end
return reply('ok')
