--include clock.lua
-- Workers leave a tenant alone until its next due time, so they must hear of an earlier one.
local function set_due(index, member, time)
  redis.call('ZADD', KEYS[1] .. index, time, member)
  if redis.call('ZRANK', KEYS[1] .. index, member) == 0 then
    local prefix, tenant = string.match(KEYS[1], '^(.-):{t%.(.*)}:$')
    redis.pcall('PUBLISH', prefix .. ':{deployment}:due', tenant .. ' ' .. (time - now))
  end
end
