"""The agent's stream, through LangGraph's SDK, from the server whose URL is the argument."""

import asyncio
import sys

from langgraph_sdk import get_client

from bench.peers.clients.orders import take_orders_for_turns


async def main(url):
    async def stream(question):
        input = {"messages": [{"role": "user", "content": question}]}
        async for part in client.runs.stream(
            None, "streamed", input=input, stream_mode="messages-tuple", on_completion="keep"
        ):
            assert part.event != "error", part.data
            if part.event == "messages":
                yield part.data[0]["type"], part.data[0]["content"]

    async with get_client(url=url, api_key=None) as client:
        await take_orders_for_turns(stream)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
