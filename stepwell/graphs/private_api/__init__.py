"""Every private name of LangGraph and LangChain that Stepwell uses."""
