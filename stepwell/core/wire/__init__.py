"""Getting a command to the right Redis server, and its reply back."""
