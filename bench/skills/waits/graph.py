"""Steps that each wait, as for a model's reply, and add one."""

import asyncio
from typing import TypedDict

from langgraph.graph import START, StateGraph


class Count(TypedDict):
    count: int


class State(Count):
    seconds: float


async def wait(state: State):
    await asyncio.sleep(state["seconds"])
    return {"count": state["count"] + 1}


graph = StateGraph(State, output_schema=Count)
graph.add_sequence([(f"step_{n}", wait) for n in range(3)]).add_edge(START, "step_0")
