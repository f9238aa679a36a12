"""Gathering and splitting training data."""
