#!lua flags=allow-oom
--include ../../lua/lifecycle.lua
--include ../../lua/version.lua
local run_id, question, answer, token, move = arguments()

local run = load(run_id)
if not run then return refuse('missing') end
local earlier = redis.call('HGET', key(run, 'answers'), question)
if earlier and header_of(earlier).token == token then return reply(snapshot(run)) end
if run.held then return refuse('held') end

pass_deadlines(run)
if redis.call('HEXISTS', key(run, 'questions'), question) == 0 then return refuse('not_open') end
if not may_move(run, move) then return refuse('moved_on') end

move_run(run, move)
settle(run, question, {source = 'person', token = token}, answer)
log(run, {type = 'answer', question = question}, answer)
go_on(run)
return reply(snapshot(run))
