"""Takes whatever it is given: adds to a list, keeps a value, repeats itself, or asks."""

import operator
from typing import Annotated, Any, TypedDict

from langgraph.graph import END, START, StateGraph

from stepwell import ask


class State(TypedDict, total=False):
    notes: Annotated[list, operator.add]
    tags: list[str] | None
    value: Any
    steps: int
    question: Any


def note(state: State):
    if state.get("question"):
        ask(state["question"])
    return {"value": state.get("value"), "steps": state.get("steps", 1) - 1}


graph = StateGraph(State).add_node(note).add_edge(START, "note")
graph.add_conditional_edges("note", lambda state: "note" if state["steps"] > 0 else END)
