#!lua
--include lib/library.lua
local required = arguments()
if required then
  redis.call('HSETNX', LIBRARY, 'review', 1)
elseif required == false then
  redis.call('HDEL', LIBRARY, 'review')
end
return redis.call('HEXISTS', LIBRARY, 'review')
