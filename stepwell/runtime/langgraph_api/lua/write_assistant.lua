#!lua
--include ../../lua/run.lua
local id, user, token, seen, version, settings = arguments()
local assistant = base .. 'assistant:' .. id

local last = redis.call('HGET', assistant, 'token') or ''
if last == token then return reply(1) end
if last ~= seen then return reply(0) end

if seen == '' then
  redis.call('HSET', assistant, 'user', user, 'created', now)
  redis.call('SADD', base .. 'assistants', id)
  redis.call('SADD', base .. 'assistants:user:' .. user, id)
end
if settings then
  redis.call('HSET', assistant, version, record({at = now}, settings), 'newest', version)
end
redis.call('HSET', assistant, 'token', token, 'version', version, 'updated', now)
return reply(1)
