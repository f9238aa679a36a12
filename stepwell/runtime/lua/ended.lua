--include clock.lua
-- Retention finds runs in `ended`. An archived run does without its entry there until it may expire:
-- no run ends before it is submitted, so a cursor on its status's index reaches it in time.

-- The order up to which the runs of a status keep their entries.
local function relisted_until(status)
  return redis.call('HGET', KEYS[1] .. 'archive:cursors', status) or '0'
end

local function unlist_as_ended(run)
  local order = tonumber(run.order)
  -- After the clock was set back, orders are later than ends, and the cursor would come too late.
  if order > tonumber(relisted_until(run.status)) and math.floor(order / 1000) <= tonumber(run.updated) then
    redis.call('ZREM', KEYS[1] .. 'ended', run.id)
  end
end

local function relist_as_ended(id, ended)
  redis.call('ZADD', KEYS[1] .. 'ended', 'NX', ended, id)
end

-- For each status, the ids and orders of the next runs that were submitted before that millisecond.
local function past_cursors(before, most)
  local pages = {}
  if redis.call('EXISTS', KEYS[1] .. 'archive:cursors') == 0 then return pages end -- Nothing is archived.
  for _, status in ipairs({'succeeded', 'failed', 'cancelled'}) do
    pages[status] = redis.call('ZRANGEBYSCORE', KEYS[1] .. 'runs:status:' .. status, '(' .. relisted_until(status),
                               string.format('(%.0f', before * 1000), 'WITHSCORES', 'LIMIT', 0, most)
  end
  return pages
end

-- When `relist_archived` next has work, or math.huge.
local function next_relisting(retention)
  local order = math.huge
  for _, page in pairs(past_cursors(math.huge, 1)) do order = math.min(order, page[2] or order) end
  return math.floor(order / 1000) + 1 + retention
end

-- Gives whether there may be more.
local function relist_archived(retention, most)
  local has_more = false
  for status, page in pairs(past_cursors(now - retention, most)) do
    for i = 1, #page, 2 do
      -- A damaged run must hold up no other.
      local away, updated = unpack(redis.pcall('HMGET', KEYS[1] .. 'run:' .. page[i], 'away', 'updated'))
      if away and updated then relist_as_ended(page[i], updated) end
    end
    if #page > 0 then redis.call('HSET', KEYS[1] .. 'archive:cursors', status, page[#page]) end
    has_more = has_more or #page == 2 * most
  end
  return has_more
end
