"""The part of the client that only the CLI and the server use. None of it is promised."""
