#!lua
--include ../../lua/canary.lua
-- Replaces a run's feedback, or without a score removes it. Sending it twice changes nothing more.
local run_id, score, kind, comment = arguments()
local run = load(run_id)
if not run then return refuse('missing') end
require_history(run)

local FIRST_SCORES, LATEST_SCORES, SAMPLED_VERSIONS = 500, 1000, 5
local versions = base .. 'scores:' .. run.skill

-- Scores are summed as millionths, so that taking one back leaves no rounding error.
local function count(sign)
  local totals, version = base .. 'feedback:' .. run.skill, run.scored_version
  redis.call('HINCRBY', totals, version .. ' ' .. run.feedback, sign)
  local millionths = math.floor(run.score * 1e6 + 0.5)
  if millionths > 0 then redis.call('HINCRBY', totals, version .. ' sum', sign * millionths) end
end

-- A score takes the place of its run, however late it comes. It names no run and no user.
local function keep_sample()
  local samples = versions .. ':' .. run.version
  redis.call('ZADD', samples, run.order, table.concat({run.order, run.updated, score}, ' '))
  redis.call('ZREMRANGEBYRANK', samples, FIRST_SCORES, -LATEST_SCORES - 1)
  redis.call('ZADD', versions, 'GT', run.order, run.version)
  if redis.call('ZCARD', versions) > SAMPLED_VERSIONS then
    redis.call('UNLINK', versions .. ':' .. redis.call('ZPOPMIN', versions)[1])
  end
end

if run.feedback then
  count(-1)
  redis.call('ZREMRANGEBYSCORE', versions .. ':' .. run.scored_version, run.order, run.order)
  for _, each in ipairs({'any', run.feedback}) do redis.call('ZREM', base .. 'runs:feedback:' .. each, run.id) end
  redis.call('HDEL', key(run, 'data'), 'comment')
  set(run, {feedback = false, score = false, scored = false, scored_version = false})
end
if score then
  set(run, {feedback = kind, score = score, scored = now, scored_version = run.version})
  if comment then redis.call('HSET', key(run, 'data'), 'comment', comment) end
  for _, each in ipairs({'any', kind}) do redis.call('ZADD', base .. 'runs:feedback:' .. each, run.order, run.id) end
  count(1)
  keep_sample()
end
if run.side then canary.count_score(run, run.feedback) end
-- The user sees only this run, so its score is also that of a skill that it handed the turn to.
for _, id in ipairs(redis.call('ZRANGE', key(run, 'children'), 0, -1)) do
  local side, thread = unpack(redis.call('HMGET', key({id = id}), 'side', 'side_thread'))
  if side and thread then canary.count_score(load(id), run.feedback) end
end
redis.pcall('PUBLISH', thread_key(run.thread), '')
return reply(snapshot(run))
