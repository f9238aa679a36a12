"""A thread's files: the log of their changes in Redis, and the lifetime of their blobs."""
