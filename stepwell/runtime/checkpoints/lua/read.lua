#!lua flags=no-writes
--include lib/thread_keys.lua
--include lib/parts.lua
--include lib/places.lua
local thread, upper, lower, count, with_parts, namespace, held = arguments()
local keys, members = thread_keys(thread), {}
if upper then
  members = redis.call('ZREVRANGEBYLEX', keys.order, upper, lower, 'LIMIT', 0, count)
else
  local id = latest_id(keys, namespace)
  members[1] = id and namespace .. ' ' .. id
end

local rows, digests = {}, {}
for i, member in ipairs(members) do
  local place = place_of(member)
  local checkpoint, batches = redis.call('HGET', keys.checkpoints, place), read_writes(keys, place)
  rows[i] = {member, checkpoint, batches}
  if with_parts then
    add_children(digests, checkpoint)
    for _, batch in ipairs(batches) do
      add_children(digests, batch)
    end
  end
end
return {rows, reachable_parts(keys.parts, digests, held) or false}
