#!lua flags=allow-oom
--include ../../lua/fence.lua
--include lib/thread_keys.lua
--include lib/parts.lua
--include lib/places.lua
local thread, fence, heirs, fields = arguments()
local keys = thread_keys(thread)
require_epoch(fence)
redis.call('UNLINK', trimmer_key(thread))

local beheaded = {}
for _, field in ipairs(fields) do
  local namespace, id = split_place(field)
  if id then
    if id == latest_id(keys, namespace) then
      beheaded[namespace] = true
      redis.call('HDEL', keys.heads, namespace)
    end
    remove_checkpoint(keys, field)
  else
    redis.call('HDEL', keys.writes, field)
  end
end
for _, heir in ipairs(heirs) do
  local namespace, id = split_place(heir)
  if beheaded[namespace] and redis.call('HEXISTS', keys.checkpoints, heir) == 1 then
    set_latest(keys, namespace, id)
  end
end

local digests = {}
for _, key in ipairs({keys.checkpoints, keys.writes}) do
  for _, value in ipairs(redis.call('HVALS', key)) do
    add_children(digests, value)
  end
end
-- If a part is missing, what it referred to is unknown, and so nothing is swept.
local _, used = reachable_parts(keys.parts, digests)
for _, digest in ipairs(used and redis.call('HKEYS', keys.parts) or {}) do
  if not used[digest] then
    remove_part(keys.parts, digest)
  end
end
