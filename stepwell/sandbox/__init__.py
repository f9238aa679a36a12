"""Running one command in isolation. `command.run` is the way in."""
