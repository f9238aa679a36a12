"""The kinds of call that are journaled, one to a module."""
