"""Stepwell's own client, which submits to the queue and waits."""

import asyncio

import stepwell
from bench.load import output_of
from bench.peers.clients.orders import take_orders


async def main():
    async def count_from(number):
        return (await output_of(app, "steps", {"count": number}))["count"]

    async with stepwell.connect() as app:
        await take_orders(count_from)


if __name__ == "__main__":
    asyncio.run(main())
