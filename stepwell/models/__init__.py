"""Chat models, and local model folders."""
