"""The worker: it takes runs from the queue, and carries each to its next stop."""
