"""Finding the procedure that recordings have in common."""
