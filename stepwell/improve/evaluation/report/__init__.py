"""An evaluation's results, and how they are shown."""
