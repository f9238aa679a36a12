-- The namespace and the id, or nil if the text is no place.
local function split_place(place)
  return place:match('^(%S*) (%S*)$')
end

-- `order` lists each checkpoint twice: by its place, for one namespace's history, and mirrored as
-- '*<id> <namespace>', for the history of all namespaces. No encoded text holds '*' or a space.
local function mirror(place)
  local namespace, id = split_place(place)
  return '*' .. id .. ' ' .. namespace
end

local function place_of(member)
  local id, namespace = member:match('^%*(%S*) (%S*)$')
  return id and namespace .. ' ' .. id or member
end

-- Numbers are given as text, since Redis is slow to format them and every step comes by here.
local function add_checkpoint(keys, place, checkpoint)
  redis.call('HSET', keys.checkpoints, place, checkpoint)
  redis.call('ZADD', keys.order, '0', place, '0', mirror(place))
end

local function greatest_id(keys, namespace)
  local last = redis.call(
    'ZREVRANGEBYLEX', keys.order, '(' .. namespace .. '!', '[' .. namespace .. ' ', 'LIMIT', '0', '1')[1]
  return last and last:sub(#namespace + 2)
end

local function latest_id(keys, namespace)
  return redis.call('HGET', keys.heads, namespace) or greatest_id(keys, namespace)
end

-- Ids come from the writer's clock. One that runs behind must not hide the newest checkpoint.
local function set_latest(keys, namespace, id)
  if id == greatest_id(keys, namespace) then
    redis.call('HDEL', keys.heads, namespace)
  else
    redis.call('HSET', keys.heads, namespace, id)
  end
end

local function count_writes(keys, place)
  return tonumber(redis.call('HGET', keys.writes, place) or 0)
end

-- With its writes.
local function remove_checkpoint(keys, place)
  for n = 1, count_writes(keys, place) do
    redis.call('HDEL', keys.writes, place .. ' ' .. n)
  end
  redis.call('HDEL', keys.writes, place)
  redis.call('HDEL', keys.checkpoints, place)
  redis.call('HDEL', keys.file_positions, place)
  redis.call('ZREM', keys.order, place, mirror(place))
end

-- The writes at a place, oldest first, with '' for any that were removed.
local function read_writes(keys, place)
  local batches = {}
  for n = 1, count_writes(keys, place) do
    batches[n] = redis.call('HGET', keys.writes, place .. ' ' .. n) or ''
  end
  return batches
end
