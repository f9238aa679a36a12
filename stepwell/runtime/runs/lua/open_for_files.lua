#!lua
--include ../../lua/thread.lua
local thread, user, is_anyones, proposal, lifetime = arguments()
local owner = redis.call('HGET', thread_key(thread), 'user')
if owner and not is_anyones and owner ~= (user or '') then return refuse('other_user') end
if not owner then
  open_thread(thread, user)
  touch_thread(thread)
  keep_thread(thread, lifetime)
end
redis.call('HSETNX', thread_key(thread), 'files', proposal)
return reply(redis.call('HGET', thread_key(thread), 'files'))
