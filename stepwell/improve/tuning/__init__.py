"""`stepwell tune`: train, score on held-out data, and adopt only what is better."""
