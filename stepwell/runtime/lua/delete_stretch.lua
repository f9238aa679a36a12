#!lua flags=allow-oom
--include lib/deletion.lua
-- A run goes once it has ended and all its stretches are deleted. ARGV: the run, the stretch's
-- number or '' for all, and for how long its thread is kept without it, or '' for not at all.
local run, number, lifetime = load(ARGV[1]), ARGV[2], ARGV[3]
if not run then return reply('ok') end
if number ~= '' then set(run, {['deleted_' .. number] = 1}) end
for each = 0, number ~= '' and redis.call('LLEN', stretches_key(run)) or -1 do
  if not run['deleted_' .. each] then return reply('ok') end
end
if not ENDED[run.status] then return reply('ok') end

if lifetime ~= '' then keep_thread(run.thread, lifetime) end
set(run, {temporary = 1})
if not run.holder then discard(run) end
return reply('ok')
