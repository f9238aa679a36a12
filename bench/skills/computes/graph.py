"""Three steps that each compute in Python, and add one."""

from typing import TypedDict

from langgraph.graph import START, StateGraph


class State(TypedDict):
    count: int
    squares: int


def compute(state: State):
    return {"count": state["count"] + 1, "squares": sum(n * n for n in range(400_000))}


graph = StateGraph(State).add_sequence([(f"step_{n}", compute) for n in range(3)])
graph.add_edge(START, "step_0")
