#!lua flags=allow-oom
--include ../../../lua/lifecycle.lua
-- Comes before an edit's first write, and makes it safe for the editor to die after any of them.
local thread, epoch, plan, question = arguments()
require_epoch({run = thread .. ':editor', epoch = epoch})

-- No answer may be taken for a step that the edit is about to replace.
local run = plan.moved and load(plan.moved)
if run and run.status ~= 'waiting' then return refuse('moved_on') end
if run then wait_at_breakpoint(run, epoch, question) end

-- On other state, a step that waits may ask something else or nothing, so each is to run again.
local waiting = current_run(thread)
if waiting then redis.call('DEL', key({id = waiting}, 'parked')) end

if plan.abandoned then redis.call('HSET', thread_key(thread), 'abandoned', plan.abandoned) end
redis.call('HSET', thread_key(thread), 'skill', plan.skill, 'version', plan.version)
touch_thread(thread)
note_as_named(thread)
keep_thread(thread, plan.lifetime)
return reply()
