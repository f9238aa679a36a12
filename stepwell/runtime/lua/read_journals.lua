#!lua flags=no-writes
--include lib/run.lua
-- The entries that a thread's expired runs left to it, from the newest run back.
local journals, entries = redis.call('LRANGE', thread_key(ARGV[1], 'journals'), 0, -1), {}
for i = #journals, 1, -1 do
  for _, entry in ipairs(cmsgpack.unpack(journals[i])) do entries[#entries + 1] = entry end
end
return reply('ok', entries)
