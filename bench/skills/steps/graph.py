"""Ten steps that each add one."""

from typing import TypedDict

from langgraph.graph import START, StateGraph


class State(TypedDict):
    count: int


async def add_one(state: State):
    return {"count": state["count"] + 1}


graph = StateGraph(State).add_sequence([(f"step_{n}", add_one) for n in range(10)])
graph.add_edge(START, "step_0")
