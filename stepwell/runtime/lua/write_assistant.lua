#!lua
--include lib/run.lua
-- Creates an assistant, adds a version to it, or with no settings makes an earlier one current.
-- `seen` is the token of the write that the caller read, or '' to create.
local id, user, token, seen, version, settings = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6]
local assistant = base .. 'assistant:' .. id

local last = redis.call('HGET', assistant, 'token') or ''
if last == token then return reply('ok') end
if last ~= seen then return reply('changed') end

if seen == '' then
  redis.call('HSET', assistant, 'user', user, 'created', now)
  redis.call('SADD', base .. 'assistants', id)
  redis.call('SADD', base .. 'assistants:user:' .. user, id)
end
if settings ~= '' then
  redis.call('HSET', assistant, version, record({at = now}, settings), 'newest', version)
end
redis.call('HSET', assistant, 'token', token, 'version', version, 'updated', now)
return reply('ok')
