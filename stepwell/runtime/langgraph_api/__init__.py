"""What exists only to serve LangGraph's HTTP API."""
