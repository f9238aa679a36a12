"""`stepwell eval`, `advise` and `tune`."""
