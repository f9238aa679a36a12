#!lua flags=allow-oom
--include lib/lifecycle.lua
--include lib/version.lua
local question, answer, token, move = ARGV[2], ARGV[3], ARGV[4], cjson.decode(ARGV[5])

local run = load(ARGV[1])
if not run then return reply('missing') end
local earlier = redis.call('HGET', key(run, 'answers'), question)
if earlier and header_of(earlier).token == token then return reply('ok', snapshot(run)) end
if run.held then return reply('held') end

pass_deadlines(run)
if redis.call('HEXISTS', key(run, 'questions'), question) == 0 then return reply('not_open') end
if not may_move(run, move) then return reply('moved_on') end

move_run(run, move)
settle(run, question, {source = 'person', token = token}, answer)
log(run, {type = 'answer', question = question}, answer)
go_on(run)
return reply('ok', snapshot(run))
