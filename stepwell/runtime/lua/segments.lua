-- A segment is a run's way from a submit or a resume to its next stop. The first has the run's id
-- and no record, so a run that never stops midway stores nothing here.

local function segments_key(run)
  return KEYS[1] .. 'run:' .. run.id .. ':stretches'
end

-- From the id of each later segment to its run.
local function segment_index(thread)
  return KEYS[1] .. 'thread:' .. thread .. ':stretches'
end

local function as_uuid(text)
  return string.format('%s-%s-5%s-8%s-%s', string.match(redis.sha1hex(text), '(........)(....)(...)(...)(............)'))
end

-- Gives its number. A script begins at most one for a run, whichever of its steps comes first.
local begun = {}
local function begin_segment(run, header, options)
  if begun[run.id] then return end
  begun[run.id] = true
  header.start = redis.call('LLEN', KEYS[1] .. 'run:' .. run.id .. ':events')
  header.id = header.id or as_uuid(run.id .. ' ' .. header.start .. ' ' .. micros)
  header.at, header.after, header.stopped = now, run.status, tonumber(run.updated)
  redis.call('HSET', segment_index(run.thread), header.id, run.id)
  redis.pcall('PUBLISH', KEYS[1] .. 'thread:' .. run.thread, '')
  return redis.call('RPUSH', segments_key(run), cjson.encode(header) .. '\n' .. (options or ''))
end
