"""The two ways to run Qdrant: inside this process, or as a server."""
