#!lua flags=allow-oom
--include ../../lua/fence.lua
--include lib/thread_keys.lua
local thread, fence, kind, digests = arguments()
local key = thread_keys(thread)[kind]
require_epoch(fence)
-- A worker of 0.1.0 does not note the parts that it relies on.
local last_run = redis.call('HGET', KEYS[1] .. 'thread:' .. thread, 'last_run')
if last_run and redis.call('HGET', KEYS[1] .. 'run:' .. last_run, 'format') == '1' then return 0 end
for _, digest in ipairs(digests) do
  if redis.call('HEXISTS', trimmer_key(thread), kind .. digest) == 0 then remove_part(key, digest) end
end
return 1
