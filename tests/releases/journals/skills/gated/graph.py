"""Stop at breakpoints of the top graph."""

from typing import TypedDict

from langgraph.graph import START, StateGraph

from .ledger import note


class State(TypedDict, total=False):
    result: list


def step(name):
    return name, lambda state: {"result": [*state.get("result", []), note(name)]}


builder = StateGraph(State).add_sequence([step(name) for name in "abcd"]).add_edge(START, "a")
graph = builder.compile(interrupt_before=["b", "d"], interrupt_after=["b"])
