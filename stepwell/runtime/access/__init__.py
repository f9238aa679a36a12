"""Whose keys are valid, and who may read a thread."""
