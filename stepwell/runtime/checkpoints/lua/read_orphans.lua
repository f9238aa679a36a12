#!lua flags=no-writes
--include lib/thread_keys.lua
--include lib/places.lua
-- ARGV: thread. Returns {{place, writes}, ...} for the places with writes and no checkpoint.
local keys, rows = thread_keys(ARGV[1]), {}
for _, field in ipairs(redis.call('HKEYS', keys.writes)) do
  if split_place(field) and redis.call('HEXISTS', keys.checkpoints, field) == 0 then
    rows[#rows + 1] = {field, read_writes(keys, field)}
  end
end
return rows
