#!lua flags=no-writes
--include lib/thread_keys.lua
--include lib/parts.lua
--include lib/places.lua
-- ARGV: thread, 'parts' or '', then a namespace, for its latest checkpoint, or the upper bound,
-- lower bound and size of a range of `order`.
-- Returns {{member of `order`, checkpoint, writes}, ...} from the top down, and the parts if asked.
local keys, members = thread_keys(ARGV[1]), {}
if #ARGV > 3 then
  members = redis.call('ZREVRANGEBYLEX', keys.order, ARGV[3], ARGV[4], 'LIMIT', 0, ARGV[5])
else
  local id = latest_id(keys, ARGV[3])
  members[1] = id and ARGV[3] .. ' ' .. id
end

local rows, digests = {}, {}
for i, member in ipairs(members) do
  local place = place_of(member)
  local checkpoint, batches = redis.call('HGET', keys.checkpoints, place), read_writes(keys, place)
  rows[i] = {member, checkpoint, batches}
  if ARGV[2] == 'parts' then
    add_children(digests, checkpoint)
    for _, batch in ipairs(batches) do
      add_children(digests, batch)
    end
  end
end
return {rows, reachable_parts(keys.parts, digests) or false}
