"""The API that LangGraph's SDKs speak."""
