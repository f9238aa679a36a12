#!lua flags=allow-oom
--include ../../lua/run.lua
--include ../../lua/blobs.lua
--include ../../checkpoints/lua/lib/files.lua
local thread, old, length, may_be_retried, new, change = arguments()
local keys = thread_keys(thread)
if namespace_of(thread) ~= old or log_length(keys) ~= length
    or (may_be_retried and count_runs(thread) or redis.call('LLEN', thread_key(thread, 'line'))) > 0
    or (change and not take_upload(new)) then
  return reply()
end

drop_blobs(old)
drop_blobs(redis.call('HGET', thread_key(thread), 'next_files'))
redis.call('UNLINK', keys.files, keys.file_positions)
redis.call('HDEL', thread_key(thread), 'files', 'next_files', 'next_length')
if change then
  redis.call('HSET', thread_key(thread), 'files', new)
  append_changes(keys, change)
  for _, place in ipairs(redis.call('ZRANGEBYLEX', keys.order, '[ ', '(!')) do
    redis.call('HSET', keys.file_positions, place, 1)
  end
end
return reply()
