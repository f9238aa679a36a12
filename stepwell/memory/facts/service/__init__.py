"""The memory service's side of memories: storing, recalling and extracting them."""
