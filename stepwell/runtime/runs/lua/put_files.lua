#!lua flags=allow-oom
--include ../../lua/thread.lua
--include ../../lua/blobs.lua
--include ../../checkpoints/lua/lib/files.lua
local thread, namespace, change, lifetime = arguments()
if namespace_of(thread) ~= namespace then
  drop_blobs(namespace) -- It may have been swept before the upload landed.
  return reply(0)
end
append_changes(thread_keys(thread), change)
touch_thread(thread, true)
note_as_named(thread)
keep_thread(thread, lifetime)
return reply(1)
