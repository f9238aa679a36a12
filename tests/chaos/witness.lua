-- Goes before each script that a delivery runs. It knows nothing of epochs: it looks at who holds
-- the run, and then at whether the script writes.
local caller = cjson.decode(table.remove(ARGV))
local server = redis
local is_stale = server.call('HGET', caller.run, 'holder') ~= caller.token
if is_stale then server.call('RPUSH', 'witness:tried', cjson.encode(caller)) end

local has_written = false
local redis = setmetatable({call = function(command, ...)
  if not has_written and server.call('SISMEMBER', 'witness:commands', command) == 1 then
    has_written = true
    server.call('INCR', 'witness:writes')
    if is_stale then server.call('RPUSH', 'witness:landed', cjson.encode(caller)) end
  end
  return server.call(command, ...)
end}, {__index = server})
