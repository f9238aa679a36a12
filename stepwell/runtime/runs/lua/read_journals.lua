#!lua flags=no-writes
--include ../../lua/run.lua
local thread = arguments()
local journals, entries = redis.call('LRANGE', thread_key(thread, 'journals'), 0, -1), {}
for i = #journals, 1, -1 do
  for _, entry in ipairs(cmsgpack.unpack(journals[i])) do entries[#entries + 1] = entry end
end
return reply(entries)
