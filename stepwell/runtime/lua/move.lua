#!lua flags=allow-oom
--include lib/version.lua
local run, move = load(ARGV[1]), cjson.decode(ARGV[2])
if not run then return reply('missing') end
if not may_move(run, move) then return reply('moved_on') end
move_run(run, move)
return reply('ok', snapshot(run))
