"""One run on one worker: its lease, and all that is written under it."""
