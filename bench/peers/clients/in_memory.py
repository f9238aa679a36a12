"""LangGraph with nothing durable: the limit for whatever runs its graphs."""

import asyncio

from langgraph.checkpoint.memory import InMemorySaver

from bench.peers.clients.orders import take_orders
from bench.skills.steps.graph import graph

compiled = graph.compile(InMemorySaver())


async def count_from(number):
    output = await compiled.ainvoke({"count": number}, {"configurable": {"thread_id": str(number)}})
    return output["count"]


if __name__ == "__main__":
    asyncio.run(take_orders(count_from))
