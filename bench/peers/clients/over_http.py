"""LangGraph's SDK, against the server whose URL is the argument."""

import asyncio
import sys

from langgraph_sdk import get_client

from bench.peers.clients.orders import take_orders


async def main(url):
    async def count_from(number):
        # Kept, or Aegra would spend time on deleting each run's thread.
        output = await client.runs.wait(
            None, "steps", input={"count": number}, on_completion="keep"
        )
        return output["count"]

    async with get_client(url=url, api_key=None) as client:
        await take_orders(count_from)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
