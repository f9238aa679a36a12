#!lua flags=no-writes
--include lib/thread_keys.lua
local thread, digests = arguments()
local key, stored = thread_keys(thread).payloads, {}
for _, digest in ipairs(digests) do
  if redis.call('HEXISTS', key, digest) == 1 then
    stored[#stored + 1] = digest
  end
end
return stored
