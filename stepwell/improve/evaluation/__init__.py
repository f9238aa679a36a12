"""`stepwell eval`: running a skill's cases, and saying why each failed one failed."""
