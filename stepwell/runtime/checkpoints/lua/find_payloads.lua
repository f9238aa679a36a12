#!lua flags=no-writes
--include lib/thread_keys.lua
-- ARGV: thread, digests. Returns those that are stored.
local key, stored = thread_keys(ARGV[1]).payloads, {}
for i = 2, #ARGV do
  if redis.call('HEXISTS', key, ARGV[i]) == 1 then
    stored[#stored + 1] = ARGV[i]
  end
end
return stored
