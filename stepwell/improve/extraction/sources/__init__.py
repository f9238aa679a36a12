"""Reading recordings from runs and transcripts."""
