#!lua flags=no-writes
--include lib/run.lua
-- Gives whether the stretch has stopped, and its next events.
local run, number, after, count = load(ARGV[1]), ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
if not run then return reply('missing') end
local following = redis.call('LINDEX', stretches_key(run), number)
if following then count = math.min(count, header_of(following).start - after) end
local events = count > 0 and redis.call('LRANGE', key(run, 'events'), after, after + count - 1) or {}
return reply('ok', {(following or has_stopped(run)) and 1 or 0, events})
