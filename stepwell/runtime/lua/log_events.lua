#!lua flags=allow-oom
--include lib/clock.lua
--include lib/fence.lua
--include lib/record.lua
-- ARGV: the fence, how many of this delivery's events come before these, the run's totals, its
-- tally if that has changed, then for each event a header and data.
-- Every step calls it, so it does without lib/run.lua, which reads the whole run.
require_epoch(ARGV[1], ARGV[2])
local run = KEYS[1] .. 'run:' .. ARGV[1]
local known = redis.call('HMGET', run, 'logged', 'updated')
local logged, at = string.match(known[1] or '', '^' .. ARGV[2] .. ' (%d+) (%d+)')
logged, at = tonumber(logged or 0), math.max(at or 0, known[2])
local before, total = tonumber(ARGV[3]), ARGV[3] + (#ARGV - 6) / 2
if total <= logged then return {'ok', {}} end

local records, changes = {}, {'tokens', ARGV[4], 'cost', ARGV[5]}
local function change(field, value)
  table.insert(changes, field)
  table.insert(changes, value)
end

-- Nothing is written before the events are, so a write that fails can be made again.
local steps, step_changes = {}, {}
local function count_step(field)
  steps[field] = (steps[field] or redis.call('HGET', run .. ':steps', field) or 0) + 1
  table.insert(step_changes, field)
  table.insert(step_changes, tostring(steps[field]))
  return steps[field]
end

local has_progressed = false
for i = 7 + 2 * math.max(logged - before, 0), #ARGV, 2 do
  local header = cjson.decode(ARGV[i])
  -- An event is dated by when it happened, but never before the last status or step's event.
  at = math.max(at, now - (header.age or 0))
  if header.type == 'step_started' then
    header.attempt = count_step(header.task)
    if header.attempt > 1 then
      records[#records + 1] = record({type = 'reset', step = header.step, task = header.task, at = at})
    end
  elseif header.type == 'step_finished' and header.is_saved and count_step(header.task .. ':finished') == 1 then
    has_progressed = true
  end
  header.at, header.age, header.is_saved = at, nil, nil
  records[#records + 1] = record(header, ARGV[i + 1])
end

change('logged', string.format('%s %d %.0f', ARGV[2], total, at))
if ARGV[6] ~= '' then change('tally', ARGV[6]) end
-- Only crashes with no progress between them count against a run.
if has_progressed then change('crashes', '0') end
redis.call('RPUSH', run .. ':events', unpack(records))
redis.call('HSET', run, unpack(changes))
if #step_changes > 0 then redis.call('HSET', run .. ':steps', unpack(step_changes)) end
redis.pcall('PUBLISH', run .. ':events', '')
return {'ok', {}}
