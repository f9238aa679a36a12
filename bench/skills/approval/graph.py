"""One step that waits for a person."""

from typing import TypedDict

from langgraph.graph import START, StateGraph

from stepwell import ask


class State(TypedDict):
    order: int
    approved: bool


async def approve(state: State):
    return {"approved": ask(f"Refund order {state['order']}?", schema=bool)}


graph = StateGraph(State).add_node(approve).add_edge(START, "approve")
