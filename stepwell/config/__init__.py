"""Settings, logging and limits."""
