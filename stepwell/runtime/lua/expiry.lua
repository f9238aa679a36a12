--include deletion.lua
--include trim.lua
-- What becomes of runs and threads as they age. docs/guides/runs.md has the rules.

local STOPPED_JOURNALS = 100 -- As many as runs/journals.py reads.
local PRUNE_AGAIN_MS = 600000
local KEEP_AGAIN_MS = 3600000

-- The thread's next run must still learn which calls a failed or cancelled one had made.
local function bequeath_journal(run)
  local thread, journals, order = thread_key(run.thread), thread_key(run.thread, 'journals'), tonumber(run.order)
  -- A run that waited for its webhook, or for its keys from the archive, expires after later ones.
  local journal, success = unpack(redis.call('HMGET', thread, 'newest_journal', 'newest_success'))
  if order < tonumber(success or 0) then return end
  local is_newest = order > tonumber(journal or 0)
  if run.status == 'succeeded' then
    if is_newest then redis.call('UNLINK', journals) end
    return redis.call('HSET', thread, 'newest_success', run.order)
  end
  local entries = redis.call('HVALS', key(run, 'journal'))
  if #entries == 0 then return end
  if is_newest then redis.call('HSET', thread, 'newest_journal', run.order) end
  redis.call('RPUSH', journals, cmsgpack.pack(entries))
  redis.call('LTRIM', journals, -STOPPED_JOURNALS, -1)
end

local function expire_run(run, ended, retention)
  if is_kept_for_parent(run) then
    return redis.call('ZADD', base .. 'ended', now - retention + math.min(retention, KEEP_AGAIN_MS), run.id)
  end
  delete_run(run, bequeath_journal)
  if count_runs(run.thread) == 0 then return end
  -- It always rises, which tells a trim that is under way that there is more to do.
  local expired = redis.call('HGET', thread_key(run.thread), 'expired') or 0
  redis.call('HSET', thread_key(run.thread), 'expired', math.max(run.updated, expired + 1))
  plan_trim(run.thread, ended + retention, retention)
end

local function is_busy(thread)
  if redis.call('EXISTS', thread_key(thread, 'line')) == 1 then return true end
  local last = current_run(thread)
  return last and is_kept_for_parent(load(last) or {})
end

-- For a thread in `threads:due`. Gives whether a worker is to prune it, and whether to trim it.
local function age_thread(thread, retention)
  local updated, ttl, lifetime, pruned, trim_at =
    unpack(redis.call('HMGET', thread_key(thread), 'updated', 'ttl', 'lifetime', 'pruned', 'trim_at'))
  redis.call('ZREM', base .. 'threads:due', thread)
  if not updated then return end
  local look_at_time, is_to_prune = ttl and updated + ttl or math.huge, false
  -- It stays while it is in use, and a very short ttl must not keep the reconciler spinning.
  if ttl and is_busy(thread) then look_at_time = now + math.max(ttl, 1000) end
  if look_at_time <= now then return delete_thread(thread) end

  if count_runs(thread) == 0 then
    local old_at = updated + math.min(lifetime or retention, retention)
    if old_at > now then
      look_at_time = math.min(look_at_time, old_at)
    elseif has_state(thread) and is_named(thread) then
      note_as_named(thread)
      is_to_prune = pruned ~= updated
      if is_to_prune then look_at_time = math.min(look_at_time, now + PRUNE_AGAIN_MS) end
    elseif not ttl then
      return delete_thread(thread)
    end
  end
  local is_to_trim = trim_at and tonumber(trim_at) <= now
  if trim_at then
    look_at_time = math.min(look_at_time, is_to_trim and now + math.min(retention, PRUNE_AGAIN_MS) or trim_at)
  end
  if look_at_time < math.huge then set_due('threads:due', thread, look_at_time) end
  return is_to_prune, is_to_trim
end

-- For a thread that `threads:named` shows as idle for that long. A ttl of its own goes first.
local function expire_named_thread(thread, retention)
  local updated, ttl = unpack(redis.call('HMGET', thread_key(thread), 'updated', 'ttl'))
  if updated and (ttl or is_busy(thread)) then
    redis.call('ZADD', NAMED, now + 1000, thread)
  elseif updated and updated + retention > now then
    note_as_named(thread)
  else
    delete_thread(thread)
  end
end
