"""Run a skill in a test, with no services."""
