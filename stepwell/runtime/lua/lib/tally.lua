--include run.lua
-- What `skills drift` compares. It names no run and no user, and so stays when they go.

local TALLY_FORMAT = '1'
local FIRST_TALLIES, LATEST_TALLIES, TALLIED_VERSIONS = 500, 1000, 5

-- A run counts once, by its first ending: a retry that works does not undo the failure.
local function keep_tally(run, status, tally)
  local counts = tally and run.retries == '0'
  set(run, {tally = false})
  if not counts then return end

  local versions = base .. 'tallies:' .. run.skill
  local tallies = versions .. ':' .. run.version
  local line = string.format('%s %.0f %s %s', TALLY_FORMAT, now, status, tally)
  if redis.call('RPUSH', tallies, line) > FIRST_TALLIES + LATEST_TALLIES then
    -- The first runs stay, or a lasting change would in time become the baseline.
    redis.call('LSET', tallies, FIRST_TALLIES, '')
    redis.call('LREM', tallies, 1, '')
  end
  if redis.call('ZADD', versions, micros, run.version) == 1
      and redis.call('ZCARD', versions) > TALLIED_VERSIONS then
    redis.call('UNLINK', versions .. ':' .. redis.call('ZPOPMIN', versions)[1])
  end
end
