"""State in Redis: the LangGraph checkpointer, its serializer and its stored format."""
