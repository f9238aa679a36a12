#!lua flags=allow-oom
--include ../../lua/fence.lua
--include lib/thread_keys.lua
--include lib/places.lua
local thread, fence, places = arguments()
local keys = thread_keys(thread)
require_epoch(fence)
for _, place in ipairs(places) do
  local namespace, id = split_place(place)
  if redis.call('HGET', keys.heads, namespace) == id then redis.call('HDEL', keys.heads, namespace) end
  remove_checkpoint(keys, place)
end
