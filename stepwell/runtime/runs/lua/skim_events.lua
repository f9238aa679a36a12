#!lua flags=no-writes
--include ../../lua/run.lua
-- A page of a run's log without its bulk: some types only, and no data but that of starts.
local run_id, after, count, types = arguments()
local run, wanted = load(run_id), {}
for _, kind in ipairs(types) do wanted[kind] = true end
if not run then return reply() end
local length = redis.call('LLEN', key(run, 'events'))
if after < 0 then after = math.max(length + after, 0) end

local kept = {}
for offset, event in ipairs(redis.call('LRANGE', key(run, 'events'), after, after + count - 1)) do
  local kind = string.match(event, '"type":"([%w_]+)')
  if wanted[kind] then
    local skimmed = kind == 'step_started' and event or string.sub(event, 1, string.find(event, '\n', 1, true))
    kept[#kept + 1] = {after + offset, skimmed}
  end
end
return reply({after + count < length and after + count, kept})
