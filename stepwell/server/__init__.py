"""The HTTP server: LangGraph's API, our own routes, MCP and the console, on one client."""
