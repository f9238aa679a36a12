#!lua flags=no-writes
--include lib/run.lua
-- A stretch of a run's log without its bulk: some types only, and no data but that of starts.
-- ARGV: the run, how many events to pass over (if negative, to go back from the end), a count, and
-- the types.
local wanted = {}
for i = 4, #ARGV do wanted[ARGV[i]] = true end
local run, after, count = load(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
if not run then return reply('missing') end
local length = redis.call('LLEN', key(run, 'events'))
if after < 0 then after = math.max(length + after, 0) end

local kept = {}
for offset, event in ipairs(redis.call('LRANGE', key(run, 'events'), after, after + count - 1)) do
  local kind = string.match(event, '"type":"([%w_]+)')
  if wanted[kind] then
    kept[#kept + 1] = after + offset
    kept[#kept + 1] = kind == 'step_started' and event or string.sub(event, 1, string.find(event, '\n', 1, true))
  end
end
return reply('ok', {after + count < length and after + count, kept})
