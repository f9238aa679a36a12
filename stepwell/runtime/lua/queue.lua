--include clock.lua
-- The keys of `queue`, which the script has declared.
-- `received` is scored by when each message is to be handed out again.
local waiting = KEYS[1] .. 'queue:' .. queue
local received, bell = waiting .. ':received', waiting .. ':bell'

-- It wakes one idle worker, who rings again if it leaves any message behind.
local function ring()
  if redis.call('EXISTS', bell) == 0 then redis.call('RPUSH', bell, '') end
end
