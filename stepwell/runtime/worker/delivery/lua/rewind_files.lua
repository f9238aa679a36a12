#!lua flags=allow-oom
--include ../../../lua/run.lua
--include ../../../checkpoints/lua/lib/files.lua
local fence, checkpoint = arguments()
require_epoch(fence)
local run = load(fence.run)
if not run.rewound then
  rewind(thread_keys(run.thread), run.id, checkpoint, run.id)
  set(run, {rewound = 1})
end
return reply()
