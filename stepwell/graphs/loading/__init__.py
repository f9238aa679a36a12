"""Importing a version of a skill or a project, and reading its input schema."""
