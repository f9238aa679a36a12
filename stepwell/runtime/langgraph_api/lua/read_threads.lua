#!lua flags=no-writes
--include ../../lua/thread.lua
local threads = arguments()
local NAMES = {'user', 'skill', 'assistant', 'version', 'created', 'updated', 'ttl', 'last_run'}

local found = {}
for _, thread in ipairs(threads) do
  local fields = {id = thread}
  for i, value in ipairs(redis.call('HMGET', thread_key(thread), unpack(NAMES))) do
    fields[NAMES[i]] = value or nil
  end
  if fields.created then
    local status, run = thread_status(thread)
    -- A run that has yet to start may be of a version that cannot read the state.
    local writer = fields.last_run and load(fields.last_run)
    fields.status, fields.run = status, run and run.id or nil
    fields.last_run, fields.version = writer and writer.id or nil, writer and writer.version or fields.version
    table.insert(found, {cjson.encode(fields), redis.call('HGET', thread_key(thread), 'metadata')})
  end
end
return reply(found)
