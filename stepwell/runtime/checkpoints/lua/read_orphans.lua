#!lua flags=no-writes
--include lib/thread_keys.lua
--include lib/places.lua
local thread = arguments()
local keys, rows = thread_keys(thread), {}
for _, field in ipairs(redis.call('HKEYS', keys.writes)) do
  if split_place(field) and redis.call('HEXISTS', keys.checkpoints, field) == 0 then
    rows[#rows + 1] = {field, read_writes(keys, field)}
  end
end
return rows
