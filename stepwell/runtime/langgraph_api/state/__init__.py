"""Reading and changing a thread's state from outside any run."""
