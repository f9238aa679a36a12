"""Changing a thread's state from outside any run."""
