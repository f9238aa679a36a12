"""What every layer shares: errors, value types, the Redis connection and local services."""
