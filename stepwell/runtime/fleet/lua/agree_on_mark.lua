#!lua flags=allow-oom
local offer = arguments()
if offer then redis.call('SET', KEYS[1] .. 'blob_mark', offer, 'NX') end
return redis.call('GET', KEYS[1] .. 'blob_mark')
