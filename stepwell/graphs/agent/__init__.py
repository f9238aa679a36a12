"""The tool-calling graph that a skill without `graph.py` compiles to."""
