#!lua flags=no-writes
--include ../../lua/run.lua
--include ../../checkpoints/lua/lib/files.lua
--include ../../checkpoints/lua/lib/places.lua
local source, target, checkpoint = arguments()
local keys, copied = thread_keys(source), latest_id(thread_keys(target), '')
-- The source may have moved on since its checkpoints were copied.
checkpoint = checkpoint or (copied ~= latest_id(keys, '') and copied)
return reply(checkpoint and position_at(keys, checkpoint) or log_length(keys))
