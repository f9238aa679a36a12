-- Who may read a thread. Its field `readers` has a condition for each restricted thing that it has
-- held, with spaces between them: the groups, with commas between them, of which one is needed.
local function readers_of(thread)
  return redis.call('HGET', KEYS[1] .. 'thread:' .. thread, 'readers') or ''
end

local function restrict(thread, conditions)
  local record = KEYS[1] .. 'thread:' .. thread
  if conditions == '' or redis.call('EXISTS', record) == 0 then return end
  local all, seen = {}, {}
  for condition in string.gmatch(readers_of(thread) .. ' ' .. conditions, '%S+') do
    if not seen[condition] then table.insert(all, condition) end
    seen[condition] = true
  end
  redis.call('HSET', record, 'readers', table.concat(all, ' '))
end

-- `groups` has each of the reader's groups as a key.
local function may_read(thread, groups)
  for condition in string.gmatch(readers_of(thread), '%S+') do
    local is_met = false
    for group in string.gmatch(condition, '[^,]+') do is_met = is_met or groups[group] end
    if not is_met then return false end
  end
  return true
end
