#!lua flags=allow-oom
--include ../../../lua/clock.lua
--include ../../../lua/fence.lua
--include ../../../lua/record.lua
-- Every step calls it, so it does without run.lua, which reads the whole run.
local fence, before, tokens, cost, drift_sample, events = arguments()
require_epoch(fence)
local run = KEYS[1] .. 'run:' .. fence.run
local known = redis.call('HMGET', run, 'logged', 'updated')
local logged, at = string.match(known[1] or '', '^' .. fence.epoch .. ' (%d+) (%d+)')
logged, at = tonumber(logged or 0), math.max(at or 0, known[2])
local total = before + #events
if total <= logged then return {'ok', {}} end

local records, pieces, changes = {}, {}, {'tokens', tokens, 'cost', cost}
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
local function log_step(header, data)
  if header.type == 'step_started' then
    header.attempt = count_step(header.task)
    if header.attempt > 1 then
      records[#records + 1] = record({type = 'reset', step = header.step, task = header.task, at = at})
    end
  elseif header.is_saved and count_step(header.task .. ':finished') == 1 then
    has_progressed = true
  end
  header.at, header.is_saved = at, nil
  records[#records + 1] = record(header, data)
end

local kinds, has_kind = {}, {}
for i = 1 + math.max(logged - before, 0), #events do
  local header, data, places, since = events[i].header, events[i].data, events[i].places, at
  local kind = string.match(header, '^{"type":"([^"]*)')
  if not has_kind[kind] then kinds[#kinds + 1], has_kind[kind] = kind, true end
  -- An event is dated by when it happened, but never before the last status or step's event.
  at = math.max(at, now - events[i].age)
  if kind == 'recording' then -- Apart from the log, which the run's user may read.
    pieces[#pieces + 1] = data
  elseif kind == 'step_started' or kind == 'step_finished' then
    log_step(cjson.decode(header), data)
  elseif places > 1 then -- Tokens that share a record, as runtime/runs/tokens.py has it.
    for place = #records + 1, #records + places - 1 do records[place] = '' end
    local fields = string.format(',"count":%d,"since":%d,"at":%d}\n', places, since, at)
    records[#records + 1] = string.sub(header, 1, -2) .. fields .. data
  else -- Parsing the header would take most of the time.
    records[#records + 1] = string.sub(header, 1, -2) .. string.format(',"at":%d}\n', at) .. data
  end
end

change('logged', string.format('%s %d %.0f', fence.epoch, total, at))
if drift_sample then change('tally', drift_sample) end
-- Only crashes with no progress between them count against a run.
if has_progressed then change('crashes', '0') end
for first = 1, #records, 4000 do -- Lua unpacks at most 8,000 values.
  redis.call('RPUSH', run .. ':events', unpack(records, first, math.min(first + 3999, #records)))
end
if #pieces > 0 then redis.call('RPUSH', run .. ':recording', unpack(pieces)) end
redis.call('HSET', run, unpack(changes))
if #step_changes > 0 then redis.call('HSET', run .. ':steps', unpack(step_changes)) end
-- The types, so that a reader who wants none of them need not look.
redis.pcall('PUBLISH', run .. ':events', table.concat(kinds, ' '))
return {'ok', {}}
