#!lua flags=allow-oom
--include ../../lua/clock.lua
-- Nothing reads these keys while their owner is away. Any number of callers may fill them at once.
local owner, namespace, part, kind, offset, items = arguments()
local ABANDONED_MS = 30000

local away, archive = unpack(redis.call('HMGET', KEYS[1] .. owner, 'away', 'archive'))
if not away or archive ~= namespace then return end
local name = KEYS[1] .. owner .. ':' .. part
if kind == 'zset' then
  for i = 1, #items, 2 do items[i], items[i + 1] = items[i + 1], items[i] end
end
if kind ~= 'list' or redis.call('LLEN', name) == offset then
  redis.call(({hash = 'HSET', list = 'RPUSH', set = 'SADD', zset = 'ZADD'})[kind], name, unpack(items))
end
redis.call('ZADD', KEYS[1] .. 'archive:due', now + ABANDONED_MS, owner)
