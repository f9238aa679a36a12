#!lua flags=allow-oom
--include ../../lua/fence.lua
--include lib/thread_keys.lua
--include lib/parts.lua
local thread, fence, used, relied_on, parts = arguments()
local keys = thread_keys(thread)
require_epoch(fence)
if not store_parts(keys.payloads, relied_on, parts) then
  return 0
end
for at = 1, #used, DIGEST_BYTES do
  redis.call('SADD', keys.payload_uses, used:sub(at, at + DIGEST_BYTES - 1) .. fence.run)
end
return 1
