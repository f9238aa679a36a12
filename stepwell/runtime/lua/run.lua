--include archived.lua
--include clock.lua
--include due.lua
--include fence.lua
--include record.lua
--include thread_runs.lua
-- Reading and changing one run. docs/reference/formats.md lists its keys.
-- PUBLISH goes through pcall: listeners look again anyway, and a refusal must not cut a change in two.

local base = KEYS[1]
local FORMAT = '2'
-- In format 1, a run's journal knows calls by other keys.
local READS = {['1'] = true, [FORMAT] = true}
local ENDED = {succeeded = true, failed = true, cancelled = true}

-- What the caller is to send: a line, and how many wake-ups it needs in all, or 0 for one more.
local wakeups = {}

-- For a script that is going to use an ended run's history.
local function require_history(run)
  require_present('run:' .. run.id, run.away, run.unchanged)
end

local HISTORY = {data = true, events = true, recording = true, journal = true, steps = true, answers = true}

local function key(run, part)
  if (run.away or run.unchanged) and HISTORY[part] then require_history(run) end
  return base .. 'run:' .. run.id .. (part and ':' .. part or '')
end

local function thread_key(thread, part)
  return base .. 'thread:' .. thread .. (part and ':' .. part or '')
end

-- It exists while someone edits the thread's state, and holds the epoch that fences their writes.
local function editor_key(thread)
  return base .. 'run:' .. thread .. ':editor'
end

-- The id of the run whose turn it is, or else of the last that had one.
local function current_run(thread)
  return redis.call('LINDEX', thread_key(thread, 'line'), 0) or redis.call('HGET', thread_key(thread), 'last_run')
end

-- The archive leaves out the fields that have these values, and so always the `id`.
local function usual_fields(id)
  return {id = id, thread = id, queue = 'default', ticket = '1', crashes = '0', retries = '0', tokens = '0', cost = '0'}
end

-- One table for each run, so that every function sees what the others have changed.
local loaded = {}
local function load(id)
  if not loaded[id] then
    local fields = redis.call('HGETALL', key({id = id}))
    if #fields == 0 then return nil end
    local run = {}
    for i = 1, #fields, 2 do run[fields[i]] = fields[i + 1] end
    if not READS[run.format] then error(redis.error_reply('RUNFORMAT ' .. run.format)) end
    if not run.id then
      for name, value in pairs(usual_fields(id)) do run[name] = run[name] or value end
    end
    -- 0.1.0 left these out where Redis denied its user the channels.
    run.status, run.updated = run.status or 'queued', run.updated or run.created
    loaded[id] = run
  end
  return loaded[id]
end

-- For a script that serves other runs too, which one that cannot be read must not stop.
local function load_if_readable(id)
  local is_read, run = pcall(load, id)
  return is_read and run or nil
end

-- A value of false removes its field.
local function set(run, fields)
  local pairs_to_set, names_to_remove = {}, {}
  for name, value in pairs(fields) do
    if value then
      run[name] = type(value) == 'number' and string.format('%.17g', value) or value
      table.insert(pairs_to_set, name)
      table.insert(pairs_to_set, run[name])
    elseif run[name] then
      run[name] = nil
      table.insert(names_to_remove, name)
    end
  end
  if #pairs_to_set > 0 then redis.call('HSET', key(run), unpack(pairs_to_set)) end
  if #names_to_remove > 0 then redis.call('HDEL', key(run), unpack(names_to_remove)) end
end

--include ready.lua

local function log(run, header, payload)
  header.at = now
  redis.call('RPUSH', key(run, 'events'), record(header, payload))
  redis.pcall('PUBLISH', key(run, 'events'), '')
end

local function waiting_on(run)
  local passes_on = run.status == 'waiting' and not run.held
  return passes_on and redis.call('EXISTS', key(run, 'asking')) == 1 and 'person' or run.waiting_on or false
end

-- Whether it has ended, or will get no further without a person.
local function has_stopped(run)
  local reason = waiting_on(run)
  return ENDED[run.status] or reason == 'person' or reason == 'operator'
end

-- A segment is a run's way from a submit or a resume to its next stop. The first has the run's id
-- and no record, so a run that never stops midway stores nothing here.
local function segments_key(run)
  return key(run, 'stretches')
end

-- From the id of each later segment to its run.
local function segment_index(thread)
  return thread_key(thread, 'stretches')
end

local function as_uuid(text)
  return string.format('%s-%s-5%s-8%s-%s', string.match(redis.sha1hex(text), '(........)(....)(...)(...)(............)'))
end

-- Gives its number. A script begins at most one for a run, whichever of its steps comes first.
local begun = {}
local function begin_segment(run, header, options)
  if begun[run.id] then return end
  begun[run.id] = true
  header.start = redis.call('LLEN', key(run, 'events'))
  header.id = header.id or as_uuid(run.id .. ' ' .. header.start .. ' ' .. micros)
  header.at, header.after, header.stopped = now, run.status, tonumber(run.updated)
  redis.call('HSET', segment_index(run.thread), header.id, run.id)
  redis.call('HSET', base .. 'stretches', header.id, run.id) -- For a caller who knows no thread.
  redis.pcall('PUBLISH', thread_key(run.thread), '')
  return redis.call('RPUSH', segments_key(run), record(header, options))
end

-- Whoever waits for a run must hear of the questions of its descendants too.
local function tell_ancestors(run, command, asker)
  local ancestor = run.parent and load(run.parent)
  while ancestor do
    local had_stopped = has_stopped(ancestor)
    redis.call(command, key(ancestor, 'asking'), asker or run.id)
    if had_stopped and not has_stopped(ancestor) then begin_segment(ancestor, {}) end
    redis.pcall('PUBLISH', key(ancestor), '')
    ancestor = ancestor.parent and load(ancestor.parent)
  end
end

-- So that open questions are found without going through the runs that wait for a timer.
local function list_as_asking(run, asks)
  local index = base .. 'runs:asking'
  for name, score in pairs({[index] = run.order, [base .. 'runs:asked'] = string.format('%d', micros)}) do
    if asks then redis.call('ZADD', name, score, run.id) else redis.call('ZREM', name, run.id) end
  end
  redis.pcall('PUBLISH', index, run.user or '')
end

-- Together they have every run. `runs` has those that 0.1.0 stored, even one with no status.
local function indexes_of_all_runs()
  local indexes = {'runs:status:succeeded', 'runs:status:failed', 'runs:status:cancelled',
                   'runs:status:waiting', 'runs:status:queued', 'runs:status:running', 'runs'}
  for i, name in ipairs(indexes) do indexes[i] = base .. name end
  return indexes
end

local function set_status(run, status, details)
  details = details or {}
  if status == 'queued' and run.status and has_stopped(run) then begin_segment(run, {}) end
  local asks = details.waiting_on == 'person'
  if asks ~= (run.waiting_on == 'person') then
    tell_ancestors(run, asks and 'SADD' or 'SREM')
    list_as_asking(run, asks)
  end
  unlist_as_ready(run)
  if run.status then redis.call('ZREM', base .. 'runs:status:' .. run.status, run.id) end
  redis.call('ZADD', base .. 'runs:status:' .. status, run.order, run.id)
  set(run, {status = status, updated = now, waiting_on = details.waiting_on or false})
  details.type, details.status = 'status', status
  log(run, details)
  -- That channel is for those who wait for a stop, and would each read the run in vain.
  if status ~= 'running' then redis.pcall('PUBLISH', key(run), '') end
end

-- When the reconciler must next look at a run: its lease, delay or deadline, or to list it again.
local function look_at(run, time)
  if time then
    set_due('due', run.id, time)
  else
    redis.call('ZREM', base .. 'due', run.id)
  end
end

-- Never shortens it: the memory service accepts the holder's writes on the strength of its end.
local function extend_lease(run, milliseconds)
  look_at(run, math.max(now + milliseconds, redis.call('ZSCORE', base .. 'due', run.id) or 0))
end

local function signal_waits(run)
  return run.signals and redis.call('HVALS', key(run, 'waits')) or {}
end

-- If the run is away, the caller reads its `data` from the archive.
local function snapshot(run)
  local data = redis.call('HMGET', key(run) .. ':data', 'output', 'error', 'comment')
  local questions = redis.call('HVALS', key(run, 'questions'))
  for _, id in ipairs(ENDED[run.status] and {} or redis.call('SMEMBERS', key(run, 'asking'))) do
    for _, question in ipairs(redis.call('HVALS', key({id = id}, 'questions'))) do
      table.insert(questions, question)
    end
  end
  return {cjson.encode(run), waiting_on(run), data[1], data[2], questions, signal_waits(run), data[3]}
end

-- A script that `Tenant.call` sends ends in one of these two.
local function reply(result)
  return {'ok', wakeups, result}
end

local function refuse(reason, detail)
  return {reason, wakeups, detail}
end
