-- Goes around a script that only reads. The last of ARGV is how many bytes it may read.
-- Gives the size of its reply, and the reply. Once it has read more, it gives only how much.
local limit, bytes_read = tonumber(table.remove(ARGV)), 0

local function size_of(value)
  if type(value) ~= 'table' then return type(value) == 'string' and #value or 0 end
  local size = 0
  for i = 1, #value do size = size + size_of(value[i]) end
  return size
end

local server = redis
local redis = setmetatable({call = function(...)
  local value = server.call(...)
  bytes_read = bytes_read + size_of(value)
  if bytes_read > limit then error('over the limit') end
  return value
end}, {__index = server})

local has_ended, reply = pcall(function()
--script
end)
if bytes_read > limit then return {bytes_read, false} end
if not has_ended then error(type(reply) == 'table' and reply or server.error_reply(reply)) end
if type(reply) == 'table' and reply.err then return reply end
return {math.min(size_of(reply), limit), reply or false}
