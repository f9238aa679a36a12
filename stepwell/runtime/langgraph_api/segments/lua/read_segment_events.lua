#!lua flags=no-writes
--include ../../../lua/run.lua
local run_id, number, after, count = arguments()
local run = load(run_id)
if not run then return reply() end
local following = redis.call('LINDEX', segments_key(run), number)
if following then count = math.min(count, header_of(following).start - after) end
local events = count > 0 and redis.call('LRANGE', key(run, 'events'), after, after + count - 1) or {}
return reply({(following or has_stopped(run)) and 1 or 0, events})
