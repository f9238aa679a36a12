#!lua flags=no-writes
--include lib/run.lua
-- ARGV: a thread, then ids of its runs or stretches. Without any, the run whose turn it is or was.
local thread, ids = ARGV[1], {unpack(ARGV, 2)}
if #ids == 0 then
  ids[1] = redis.call('LINDEX', thread_key(thread, 'line'), 0)
    or redis.call('HGET', thread_key(thread), 'last_run') or nil
end

local found = {}
for _, id in ipairs(ids) do
  local run = load(redis.call('HGET', stretch_index(thread), id) or id)
  if run and run.thread == thread then
    local headers = redis.call('LRANGE', stretches_key(run), 0, -1)
    for i, stored in ipairs(headers) do headers[i] = cjson.encode(header_of(stored)) end
    table.insert(found, {cjson.encode(run), waiting_on(run), headers})
  end
end
return reply('ok', found)
