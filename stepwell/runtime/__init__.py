"""State: runs, checkpoints, the journal, the queue and the worker."""
