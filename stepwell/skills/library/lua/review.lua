#!lua
-- ARGV: 'on' or 'off', or nothing to only ask. Returns whether review is required.
--include lib/library.lua
if ARGV[1] == 'on' then
  redis.call('HSETNX', LIBRARY, 'review', 1)
elseif ARGV[1] == 'off' then
  redis.call('HDEL', LIBRARY, 'review')
end
return redis.call('HEXISTS', LIBRARY, 'review')
