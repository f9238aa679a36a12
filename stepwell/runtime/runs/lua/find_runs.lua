#!lua flags=no-writes
--include ../../lua/run.lua
-- One page of the smallest index that fits, newest first, keeping the runs that match.
local wanted, newest, page, with_output = arguments()
-- A page ends early once its outputs, comments and questions come to this.
local MOST_BYTES = 100000

local index, size = nil, wanted.thread and count_runs(wanted.thread) or math.huge
for _, candidate in pairs({
  wanted.status and base .. 'runs:status:' .. wanted.status,
  wanted.waiting_on == 'person' and base .. 'runs:asking' or nil,
  wanted.feedback and base .. 'runs:feedback:' .. wanted.feedback,
  wanted.skill and base .. 'runs:skill:' .. wanted.skill,
  wanted.user and base .. 'runs:user:' .. wanted.user,
  wanted.parent and key({id = wanted.parent}, 'children'),
}) do
  local count = redis.call('ZCARD', candidate)
  if count < size then index, size = candidate, count end
end

-- Ids are compared without reading their runs, so such a search can go through many more.
local start = wanted.id or ''
wanted.id = nil
local looked_at = start == '' and page or 5000

-- The candidates with their orders, and the order below which some may be missing.
local ids, orders, floor = {}, {}, nil
local function is_candidate(id)
  return not orders[id] and string.sub(id, 1, #start) == start
end

if wanted.thread and not index then
  local some = page_of_runs(wanted.thread, newest, -1, looked_at)
  for i = 1, #some, 2 do
    if is_candidate(some[i]) then ids[#ids + 1], orders[some[i]] = some[i], tonumber(some[i + 1]) end
  end
  floor = some[2 * looked_at]
else
  for _, each in ipairs(index and {index} or indexes_of_all_runs()) do
    local some = redis.call('ZREVRANGEBYSCORE', each, newest, floor or '-inf', 'LIMIT', 0, looked_at)
    for _, id in ipairs(some) do
      if is_candidate(id) then ids[#ids + 1], orders[id] = id, tonumber(redis.call('ZSCORE', each, id)) end
    end
    if #some == looked_at then floor = redis.call('ZSCORE', each, some[#some]) end
  end
  table.sort(ids, function(a, b) return orders[a] > orders[b] end)
end

local found, bytes = {}, 0
for _, id in ipairs(ids) do
  if orders[id] < tonumber(floor or 0) then break end
  local run = load(id)
  local matches = run ~= nil
  for name, value in pairs(wanted) do
    matches = matches and (run[name] == value or name == 'feedback' and value == 'any' and run.feedback)
  end
  if matches then
    local view = snapshot(run)
    view[3] = with_output and view[3]
    table.insert(found, view)
    bytes = bytes + #(view[3] or '') + #(view[7] or '')
    for _, question in ipairs(view[5]) do bytes = bytes + #question end
    if bytes > MOST_BYTES or #found == page then return reply({found, run.order}) end
  end
end
return reply({found, floor or false})
