"""Telling a URL that a run has ended or needs a person."""
