"""The memory service's side of knowledge: chunking, writing and retrieving."""
