-- A record is a line of JSON that scripts can read, then a payload that may be encrypted.
local function record(header, payload)
  return cjson.encode(header) .. '\n' .. (payload or '')
end

local function header_of(stored)
  return cjson.decode(string.sub(stored, 1, string.find(stored, '\n', 1, true) - 1))
end
