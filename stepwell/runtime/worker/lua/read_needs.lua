#!lua flags=allow-oom
--include ../../lua/run.lua
local thread = arguments()

local runs, starts = runs_of(thread), {}
for _, id in ipairs(redis.call('SMEMBERS', thread_key(thread, 'discards'))) do runs[#runs + 1] = id end
local stored = redis.call('HGETALL', thread_key(thread, 'starts'))
for i = 1, #stored, 2 do
  if redis.call('EXISTS', key({id = stored[i]})) == 1 then
    starts[#starts + 1] = stored[i + 1]
  else
    redis.call('HDEL', thread_key(thread, 'starts'), stored[i])
  end
end
return reply({runs, starts})
