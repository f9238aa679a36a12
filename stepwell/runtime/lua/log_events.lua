#!lua flags=allow-oom
--include lib/run.lua
-- ARGV: the fence, how many of this delivery's events come before these, the run's totals, its
-- tally if that has changed, then for each event a header and data.
require_epoch(ARGV[1], ARGV[2])
local run = load(ARGV[1])
local before, total = tonumber(ARGV[3]), ARGV[3] + (#ARGV - 6) / 2
local logged = tonumber(string.match(run.logged or '', '^' .. ARGV[2] .. ' (%d+)') or 0)
if total <= logged then return reply('ok') end
set(run, {logged = ARGV[2] .. ' ' .. total, tokens = ARGV[4], cost = ARGV[5],
          tally = ARGV[6] ~= '' and ARGV[6] or nil})

local steps = key(run, 'steps')
for i = 7 + 2 * math.max(logged - before, 0), #ARGV, 2 do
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
