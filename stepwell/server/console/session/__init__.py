"""A browser's session."""
