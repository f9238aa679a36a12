#!lua flags=no-writes
--include lib/thread_keys.lua
--include lib/parts.lua
local thread, kind, fields = arguments()
local key, found = thread_keys(thread)[kind], {}
for i, field in ipairs(fields) do
  found[i] = {}
  add_children(found[i], redis.call('HGET', key, field) or '')
end
return found
