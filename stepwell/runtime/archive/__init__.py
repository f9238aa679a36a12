"""Moving the history of ended runs and idle threads from Redis to the blob store, and back."""
