"""`stepwell skills`."""
