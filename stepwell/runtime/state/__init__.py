"""A thread's state from outside any run: reading it, and changing it between two steps."""
