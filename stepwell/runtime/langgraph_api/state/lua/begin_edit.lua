#!lua
--include ../../../lua/thread.lua
-- Takes a thread's state for a writer that is no run. No worker takes its runs meanwhile.
local thread, user, skill, epoch, lease = arguments()

local owner, bound = unpack(redis.call('HMGET', thread_key(thread), 'user', 'skill'))
if owner ~= user then return refuse('missing') end
if bound and bound ~= skill then return refuse('busy') end
local editor = redis.call('HGET', editor_key(thread), 'epoch')
if editor and editor ~= epoch then return refuse('being_edited') end

local _, run = thread_status(thread)
if redis.call('EXISTS', thread_key(thread, 'line')) == 1 then
  if run.held then return refuse('held') end
  if run.status ~= 'waiting' or run.ending then return refuse('busy') end
end

redis.call('UNLINK', trimmer_key(thread)) -- The edit may branch from any checkpoint.
redis.call('HSET', editor_key(thread), 'epoch', epoch)
redis.call('PEXPIRE', editor_key(thread), lease)
return reply()
