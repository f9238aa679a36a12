"""Several workers under one command: their supervisor, and each one's link to it."""
