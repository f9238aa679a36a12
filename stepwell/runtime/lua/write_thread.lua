#!lua
--include lib/thread.lua
-- Creates a thread, or changes its metadata or ttl. `seen` is the token of the write that the
-- caller read, so that two changes at once cannot lose each other's keys, or 'new' to create.
local thread, user, token, seen = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local metadata, labels, lifetime, ttl = ARGV[5], ARGV[6], ARGV[7], ARGV[8]

local owner, last = unpack(redis.call('HMGET', thread_key(thread), 'user', 'token'))
if last == token then return reply('ok') end
if seen == 'new' then
  if owner then return reply('exists') end
  open_thread(thread, user)
elseif owner ~= user or (last or '') ~= seen then
  return reply('changed')
end

redis.call('HSET', thread_key(thread), 'token', token, 'metadata', metadata)
if ttl ~= '' then redis.call('HSET', thread_key(thread), 'ttl', ttl) end
set_labels(thread, labels)
touch_thread(thread, seen ~= 'new')
note_as_named(thread)
keep_thread(thread, lifetime)
return reply('ok')
