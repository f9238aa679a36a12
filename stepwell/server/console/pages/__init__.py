"""One module for each part of the console. Every route here has an admitted caller."""
