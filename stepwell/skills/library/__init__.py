"""Publishing, storing and comparing versions of skills."""
