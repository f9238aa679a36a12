#!lua flags=no-writes
--include lib/run.lua
-- One page of the smallest index that fits, newest first, keeping the runs that match.
local wanted, before, page = cjson.decode(ARGV[1]), ARGV[2], tonumber(ARGV[3])

local index = base .. 'runs'
for _, candidate in pairs({
  wanted.status and base .. 'runs:status:' .. wanted.status,
  wanted.waiting_on == 'person' and base .. 'runs:asking' or nil,
  wanted.skill and base .. 'runs:skill:' .. wanted.skill,
  wanted.user and base .. 'runs:user:' .. wanted.user,
  wanted.thread and thread_key(wanted.thread, 'runs'),
  wanted.parent and key({id = wanted.parent}, 'children'),
}) do
  if redis.call('ZCARD', candidate) < redis.call('ZCARD', index) then index = candidate end
end

local ids = redis.call('ZREVRANGEBYSCORE', index, before, '-inf', 'LIMIT', 0, page)
local found = {}
for _, id in ipairs(ids) do
  local run = load(id)
  local matches = run ~= nil
  for name, value in pairs(wanted) do matches = matches and run[name] == value end
  if matches then table.insert(found, snapshot(run)) end
end
return reply('ok', {found, #ids == page and redis.call('ZSCORE', index, ids[page])})
