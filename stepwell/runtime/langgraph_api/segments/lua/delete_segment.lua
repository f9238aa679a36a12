#!lua flags=allow-oom
--include ../../../lua/deletion.lua
-- A run goes once it has ended and all its segments are deleted.
local run_id, number, lifetime = arguments()
local run = load(run_id)
if not run then return reply() end
if number then set(run, {['deleted_' .. number] = 1}) end
for each = 0, number and redis.call('LLEN', segments_key(run)) or -1 do
  if not run['deleted_' .. each] then return reply() end
end
if not ENDED[run.status] then return reply() end

if lifetime then keep_thread(run.thread, lifetime) end
set(run, {temporary = 1})
if not run.holder then discard(run) end
return reply()
