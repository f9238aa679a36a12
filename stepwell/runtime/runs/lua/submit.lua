#!lua
--include ../../lua/blobs.lua
--include ../../lua/giving_way.lua
--include ../../lua/readers.lua
-- Without allow-oom: a full Redis takes no new run, and finishes those it has.
local fields, request, if_busy, delay, webhook, schedule, schedule_digest = arguments()

local idempotency = fields.idempotency_key and base .. 'idempotency:' .. fields.idempotency_key
local first = load(idempotency and redis.call('GET', idempotency) or fields.id)
if first and first.fingerprint ~= fields.fingerprint then return refuse('key_reused', first.id) end
if first then return reply(snapshot(first)) end

-- A worker may wake with a firing of a schedule that has been deleted, or its user erased.
if schedule and redis.sha1hex(redis.call('HGET', base .. 'schedules', schedule) or '') ~= schedule_digest then
  return refuse('schedule_changed')
end

local owner = redis.call('HMGET', thread_key(fields.thread), 'skill', 'user')
if owner[2] and owner[2] ~= (fields.user or '') then return refuse('other_user') end
if owner[1] and owner[1] ~= fields.skill then return refuse('other_skill', owner[1]) end

-- Another first run may have given the thread its side since this one was drawn.
local is_begun = fields.side and redis.call('HEXISTS', thread_key(fields.thread), 'assistant') == 1
if is_begun and redis.call('HGET', thread_key(fields.thread), 'side:' .. fields.skill) ~= fields.side then
  return refuse('other_side')
end

if fields.upload and not redis.call('ZSCORE', CHORES, 'upload ' .. fields.upload) then return refuse('upload_expired') end

local next_id = fields.supersedes and redis.call('LINDEX', thread_key(fields.thread, 'line'), 0)
local stopped = next_id and has_stopped(load(next_id)) and load(next_id)
if stopped and may_give_way(stopped) then
  local is_alone = redis.call('LLEN', thread_key(fields.thread, 'line')) == 1
  if is_alone or if_busy ~= 'reject' then cancel(stopped, 'superseded') end
elseif stopped and not ENDED[stopped.status] and if_busy == 'enqueue' and not awaits_signal(stopped) then
  return refuse(awaits_approvers(stopped) and 'approval' or 'unknown_outcome', stopped.id)
end

if if_busy ~= 'enqueue' then
  local line = redis.call('LRANGE', thread_key(fields.thread, 'line'), 0, -1)
  -- From the back, so that no run is woken only to be cancelled.
  for i = #line, 1, -1 do
    local ahead = load(line[i])
    if not ENDED[ahead.status] then
      if if_busy == 'reject' then return refuse('busy', ahead.id) end
      if if_busy == 'rollback' then roll_back(ahead) end
      cancel(ahead, if_busy)
    end
  end
end

if delay > 0 then fields.not_before = now + delay end
local source, start = fields.source, fields.start
fields.source, fields.start = nil, nil
local run = create(fields, request)
-- That checkpoint must stay, although the run that wrote it may expire first.
if start and redis.call('EXISTS', thread_key(source or run.thread)) == 1 then
  redis.call('HSET', thread_key(source or run.thread, 'starts'), run.id, start)
  redis.call('UNLINK', trimmer_key(source or run.thread))
end
if source then restrict(run.thread, readers_of(source)) end  -- A fork's edits come from there.
if run.upload then take_upload(run.upload) end
if webhook then set_webhook(run, webhook) end
if idempotency then redis.call('SET', idempotency, run.id) end
enqueue(run)
return reply(snapshot(run))
