"""From a skill to a LangGraph graph, and what a step can do while it runs."""
