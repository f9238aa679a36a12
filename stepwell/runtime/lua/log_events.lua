#!lua flags=allow-oom
--include lib/run.lua
-- ARGV: the fence, the batch's number, the run's totals, its tally if that has changed, then for
-- each event a header and data.
require_epoch(ARGV[1], ARGV[2])
local run = load(ARGV[1])
local batch = ARGV[2] .. '.' .. ARGV[3]
if run.batch == batch then return reply('ok') end
set(run, {batch = batch, tokens = ARGV[4], cost = ARGV[5], tally = ARGV[6] ~= '' and ARGV[6] or nil})

local steps = key(run, 'steps')
for i = 7, #ARGV, 2 do
  local header = cjson.decode(ARGV[i])
  if header.type == 'step_started' then
    header.attempt = redis.call('HINCRBY', steps, header.task, 1)
    if header.attempt > 1 then log(run, {type = 'reset', step = header.step, task = header.task}) end
  elseif header.type == 'step_finished' and header.is_saved
      and redis.call('HSETNX', steps, header.task .. ':finished', 1) == 1 then
    -- Only crashes with no progress between them count against a run.
    set(run, {crashes = 0})
  end
  header.is_saved = nil
  log(run, header, ARGV[i + 1])
end
return reply('ok')
