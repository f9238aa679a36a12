"""DBOS: `direct`, or a queue's `worker` or `client`. The second argument is PostgreSQL's URL."""

import asyncio
import sys
from pathlib import Path

from dbos import DBOS, DBOSClient

from bench.load import STEPS
from bench.peers.clients.orders import take_orders

POLL_SECONDS = 0.01  # For the queue and for results. Either default is a second.


@DBOS.step()
async def add_one(count):
    return count + 1


@DBOS.workflow(name="steps")
async def steps(count):
    for _ in range(STEPS):
        count = await add_one(count)
    return count


def launch(url):
    # DBOS contacts nobody unless it has a Conductor key or OTLP is on.
    config = {"system_database_url": url, "enable_otlp": False, "log_level": "WARNING"}
    DBOS(config={"name": "bench", **config})
    DBOS.launch()


async def direct(url):
    launch(url)
    await take_orders(steps)


async def worker(url):
    launch(url)
    await DBOS.register_queue_async("steps", polling_interval_sec=POLL_SECONDS)
    Path("ready").touch()
    await asyncio.Event().wait()


async def client(url):
    async def count_from(number):
        handle = await dbos.enqueue_async({"workflow_name": "steps", "queue_name": "steps"}, number)
        return await handle.get_result(polling_interval_sec=POLL_SECONDS)

    dbos = DBOSClient(system_database_url=url)
    await take_orders(count_from)


if __name__ == "__main__":
    role, url = sys.argv[1:]
    asyncio.run({"direct": direct, "worker": worker, "client": client}[role](url))
