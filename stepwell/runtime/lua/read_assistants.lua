#!lua flags=no-writes
--include lib/run.lua
-- Each of these assistants that exists, with its current version.
local found = {}
for _, id in ipairs(ARGV) do
  local assistant = base .. 'assistant:' .. id
  local fields = redis.call('HMGET', assistant, 'version', 'newest', 'token', 'user', 'created', 'updated')
  if fields[1] then table.insert(found, {id, redis.call('HGET', assistant, fields[1]), unpack(fields)}) end
end
return reply('ok', found)
