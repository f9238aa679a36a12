#!lua flags=no-writes
--include lib/thread_keys.lua
--include lib/parts.lua
-- ARGV: thread, 'parts' or 'payloads', digests. Returns them with their descendants, or nil.
local digests = {}
for i = 3, #ARGV do
  digests[i - 2] = ARGV[i]
end
return (reachable_parts(thread_keys(ARGV[1])[ARGV[2]], digests))
