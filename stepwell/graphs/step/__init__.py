"""What else a step calls: memory, knowledge, the store and its model."""
