--include run.lua
-- For a run whose state is edited, so that the steps it was waiting in are gone.

local function drop_questions(run)
  redis.call('DEL', key(run, 'questions'), key(run, 'scopes'), key(run, 'deadlines'))
end

local function wait_at_breakpoint(run, id, question)
  drop_questions(run)
  local header = {id = id, run = run.id, kind = 'breakpoint', asked = now, position = 0}
  redis.call('HSET', key(run, 'questions'), id, record(header, question))
  redis.call('HSET', key(run, 'scopes'), id, id)
end
