"""A run's segments, each from a submit or a resume to the next stop."""
