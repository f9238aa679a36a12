#!lua flags=no-writes
local id = arguments()
local stored = redis.call('HGET', KEYS[1] .. 'schedules', id)
local due = redis.call('ZSCORE', KEYS[1] .. 'schedules:due', id)
return stored and {id, stored, due, redis.sha1hex(stored) .. ' ' .. (due or '')}
