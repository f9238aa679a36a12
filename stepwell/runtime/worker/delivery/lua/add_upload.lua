#!lua flags=allow-oom
--include ../../../lua/run.lua
--include ../../../lua/blobs.lua
--include ../../../checkpoints/lua/lib/files.lua
local fence, change = arguments()
require_epoch(fence)
local run = load(fence.run)
if run.upload then
  append_changes(thread_keys(run.thread), change)
  drop_blobs(run.upload)
  set(run, {upload = false})
end
return reply()
