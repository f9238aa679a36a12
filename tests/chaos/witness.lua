-- Goes before each script that a delivery runs. It knows nothing of epochs: it looks at who holds
-- the run, and then at whether the script writes.
local caller = cjson.decode(table.remove(ARGV))
local server, notes = redis, KEYS[1] .. 'witness:'
local is_stale = server.call('HGET', caller.run, 'holder') ~= caller.token
if is_stale then server.call('RPUSH', notes .. 'tried', cjson.encode(caller)) end

local has_written = false
local redis = setmetatable({call = function(command, ...)
  if not has_written and server.call('SISMEMBER', notes .. 'commands', command) == 1 then
    has_written = true
    server.call('HINCRBY', notes .. 'writes', caller.script, 1)
    if is_stale then server.call('RPUSH', notes .. 'landed', cjson.encode(caller)) end
  end
  return server.call(command, ...)
end}, {__index = server})
