"""Reading skills from disk, without running their code."""
