"""Memory: what is kept about users and groups."""
