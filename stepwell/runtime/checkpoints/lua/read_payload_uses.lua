#!lua flags=allow-oom
--include ../../lua/fence.lua
--include ../../lua/thread_runs.lua
--include lib/thread_keys.lua
--include lib/parts.lua
local thread, fence = arguments()
local uses, digests = thread_keys(thread).payload_uses, {}
require_epoch(fence)
for _, use in ipairs(redis.call('SMEMBERS', uses)) do
  if has_run(thread, use:sub(DIGEST_BYTES + 1)) then
    digests[#digests + 1] = use:sub(1, DIGEST_BYTES)
  else
    redis.call('SREM', uses, use)
  end
end
for _, id in ipairs(runs_of(thread)) do
  local format, first_format = unpack(redis.call('HMGET', KEYS[1] .. 'run:' .. id, 'format', 'first_format'))
  if (first_format or format) == '1' then return nil end
end
return digests
