"""Run the shape that the input names."""

from langgraph.graph import START

from . import effects, failures, nested, pauses, tools  # noqa: F401 - each adds its shapes
from .parts import builder

graph = builder.add_conditional_edges(START, lambda state: state["shape"])
