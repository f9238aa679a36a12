#!lua flags=allow-oom
--include ../../../lua/lifecycle.lua
--include ../../../lua/drift_sample.lua
local fence, status, result, drift_sample = arguments()

local run = release(fence)
if run then
  redis.call('HSET', key(run, 'data'), status == 'failed' and 'error' or 'output', result)
  -- Only a failed run can go on, so only it needs what a replay reads.
  if status == 'succeeded' then
    redis.call('UNLINK', key(run, 'journal'), key(run, 'steps'))
  end
  keep_drift_sample(run, status, drift_sample)
  conclude(run, status)
end
return reply()
