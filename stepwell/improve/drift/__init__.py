"""Drift: how a version's recent runs differ from its own earlier ones."""
