#!lua flags=allow-oom
--include ../../lua/lib/fence.lua
--include lib/thread_keys.lua
--include lib/parts.lua
--include lib/places.lua
-- ARGV: thread, run, epoch, a number of heirs, those heirs, then what to remove: a place, with its
-- writes, or '<place> <n>' for one task's writes. An heir is the place that becomes the latest of
-- its namespace if the latest is removed.
local keys, last_heir = thread_keys(ARGV[1]), 4 + tonumber(ARGV[4])
require_epoch(ARGV[2], ARGV[3])

local beheaded = {}
for i = last_heir + 1, #ARGV do
  local field = ARGV[i]
  local namespace, id = split_place(field)
  if id then
    if id == latest_id(keys, namespace) then
      beheaded[namespace] = true
      redis.call('HDEL', keys.heads, namespace)
    end
    for n = 1, count_writes(keys, field) do
      redis.call('HDEL', keys.writes, field .. ' ' .. n)
    end
    redis.call('HDEL', keys.checkpoints, field)
    redis.call('ZREM', keys.order, field, mirror(field))
  end
  redis.call('HDEL', keys.writes, field)
end
for i = 5, last_heir do
  local namespace, id = split_place(ARGV[i])
  if beheaded[namespace] and redis.call('HEXISTS', keys.checkpoints, ARGV[i]) == 1 then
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
    redis.call('HDEL', keys.parts, digest)
  end
end
