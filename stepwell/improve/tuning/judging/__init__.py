"""Whether what was trained is better than what is in use."""
