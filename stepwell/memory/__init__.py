"""The memory service: what to keep about a user, and what the documents say."""
