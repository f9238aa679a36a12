#!lua flags=allow-oom
--include lib/library.lua
-- A worker sends it as it starts, which it must do on a full Redis too.
local required = arguments()
if required then
  redis.call('HSETNX', LIBRARY, 'review', 1)
elseif required == false then
  redis.call('HDEL', LIBRARY, 'review')
end
return redis.call('HEXISTS', LIBRARY, 'review')
