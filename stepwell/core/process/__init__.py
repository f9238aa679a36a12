"""The process that we run in: its user, sockets, memory and exit."""
