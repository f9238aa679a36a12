"""Submitting, reading and repairing runs."""
