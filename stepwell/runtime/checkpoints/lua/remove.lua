#!lua flags=allow-oom
--include ../../lua/lib/fence.lua
--include lib/thread_keys.lua
--include lib/parts.lua
--include lib/places.lua
-- ARGV: thread, run, epoch, then places to remove with their writes, or '<place> <n>' for one
-- task's writes. Sweeps the parts that nothing refers to afterwards.
local keys = thread_keys(ARGV[1])
require_epoch(ARGV[2], ARGV[3])

for i = 4, #ARGV do
  local namespace, id = ARGV[i]:match('^(%S*) (%S*)$')
  if id then
    local place = ARGV[i]
    for n = 1, tonumber(redis.call('HGET', keys.writes, place) or 0) do
      redis.call('HDEL', keys.writes, place .. ' ' .. n)
    end
    redis.call('HDEL', keys.checkpoints, place)
    redis.call('ZREM', keys.order, place, mirror(place))
    if redis.call('HGET', keys.heads, namespace) == id then
      redis.call('HDEL', keys.heads, namespace)
    end
  end
  redis.call('HDEL', keys.writes, ARGV[i])
end

local digests = {}
for _, key in ipairs({keys.checkpoints, keys.writes}) do
  for _, value in ipairs(redis.call('HVALS', key)) do
    add_children(digests, value)
  end
end
local _, used = reachable_parts(keys.parts, digests)
for _, digest in ipairs(used and redis.call('HKEYS', keys.parts) or {}) do
  if not used[digest] then
    redis.call('HDEL', keys.parts, digest)
  end
end
