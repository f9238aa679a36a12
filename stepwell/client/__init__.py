"""The one facade that the CLI and users share."""
