-- The guard on the keys that the archive may have taken away. An *owner* is 'run:<id>' or
-- 'thread:<id>', and docs/reference/formats.md describes the fields `away` and `unchanged`.

-- The caller brings the keys back and sends the script again, so this must come before any write.
local function require_present(owner, away, unchanged)
  if away then error(redis.error_reply('ARCHIVED ' .. owner)) end
  -- Redis refuses this to a script that only reads, so no writer can forget to say that it is one.
  if unchanged then redis.pcall('HDEL', KEYS[1] .. owner, 'unchanged') end
end
