"""Errors, value types, JSON, text and event loops: nothing here talks to a service."""
