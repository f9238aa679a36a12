#!lua flags=no-writes
--include ../../../lua/run.lua
local thread, ids = arguments()
if #ids == 0 then ids[1] = current_run(thread) or nil end

local found = {}
for _, id in ipairs(ids) do
  local run = load(redis.call('HGET', segment_index(thread), id) or id)
  if run and run.thread == thread then
    local headers = redis.call('LRANGE', segments_key(run), 0, -1)
    for i, stored in ipairs(headers) do headers[i] = cjson.encode(header_of(stored)) end
    table.insert(found, {cjson.encode(run), waiting_on(run), headers})
  end
end
return reply(found)
