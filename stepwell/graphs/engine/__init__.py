"""Compiling a skill, executing its graph, supervising its steps and streaming."""
