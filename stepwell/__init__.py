"""Stepwell runs LangGraph skills durably behind a queue."""
