"""The agent's stream, read in its own process with nothing durable."""

import asyncio

from langgraph.checkpoint.memory import InMemorySaver

from bench.peers.clients.orders import take_orders_for_turns
from bench.skills.streamed.graph import graph

agent = graph.copy({"checkpointer": InMemorySaver()})


async def stream(question):
    input = {"messages": [{"role": "user", "content": question}]}
    config = {"configurable": {"thread_id": question}}
    async for message, _ in agent.astream(input, config, stream_mode="messages"):
        yield message.type, message.content


if __name__ == "__main__":
    asyncio.run(take_orders_for_turns(stream))
