"""JSON data: making it from any value, writing it, and checking it."""
