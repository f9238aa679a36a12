"""Steps whose effects each leave a line in a file, where a repeated one shows."""

import asyncio
import random
from pathlib import Path
from typing import TypedDict

from langgraph.graph import START, StateGraph

from stepwell import effect


class State(TypedDict):
    ledger: str
    order: int
    count: int


@effect
async def pay(ledger: str, order: int, part: int) -> None:
    with Path(ledger).open("a") as file:
        file.write(f"{order} {part}\n")


async def pay_part(state: State):
    await asyncio.sleep(random.uniform(0, 0.1))  # Uneven, so a fault meets runs at every stage.
    await pay(state["ledger"], state["order"], state["count"])
    return {"count": state["count"] + 1}


graph = StateGraph(State).add_sequence([(f"step_{n}", pay_part) for n in range(3)])
graph.add_edge(START, "step_0")
