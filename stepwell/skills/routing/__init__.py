"""Choosing the skill that fits a request."""
