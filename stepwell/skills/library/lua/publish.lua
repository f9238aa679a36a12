#!lua
--include lib/library.lua
local name, digest, change, record, inspection, files = arguments()
local review = redis.call('HGET', LIBRARY, 'review')

-- The same files as last time say nothing new, so a rollback made since then stands.
if redis.call('HGET', PUBLISHED, name) == digest then
  return { 'unchanged', describe(digest) }
end

if not has(digest, 'record') then
  if not record then
    return { review and 'new_under_review' or 'new', false }
  end
  for _, file in ipairs(files) do
    redis.call('HSET', key('files', digest), file.path, file.content)
  end
  redis.call('HSET', key('version', digest), 'name', name, 'record', record)
  if inspection and not review then
    redis.call('HSET', key('version', digest), 'inspection', inspection, 'approved', 1)
  end
  redis.call('RPUSH', key('versions', name), digest)
end

redis.call('HSET', PUBLISHED, name, digest)
-- Under review a publisher changes nothing that is live, not even back to an older version.
if not review and has(digest, 'approved') and not has(digest, 'retired') then
  go_live(name, digest)
end
record_change(name, change)
return { 'changed', describe(digest) }
