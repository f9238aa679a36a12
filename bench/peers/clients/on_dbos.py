"""DBOS: `direct`, or a queue's `worker` or `client`. Then PostgreSQL's URL, and the workflow."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dbos import DBOS, DBOSClient

from bench.load import STEPS
from bench.peers.clients.orders import take_orders

POLL_SECONDS = 0.01  # For the queue and for results. Either default is a second.


@DBOS.step()
def add_one(count):
    return count + 1


# The faster form, since DBOS hands each write of an async step to a thread.
@DBOS.workflow(name="sync")
def steps(count):
    for _ in range(STEPS):
        count = add_one(count)
    return count


@DBOS.step()
async def add_one_async(count):
    return count + 1


@DBOS.workflow(name="async")
async def steps_async(count):
    for _ in range(STEPS):
        count = await add_one_async(count)
    return count


def launch(url):
    # DBOS contacts nobody unless it has a Conductor key or OTLP is on.
    config = {"system_database_url": url, "enable_otlp": False, "log_level": "WARNING"}
    DBOS(config={"name": "bench", **config})
    DBOS.launch()


def direct(url):
    async def count_from(number):
        return await asyncio.wrap_future(threads.submit(steps, number))

    launch(url)
    with ThreadPoolExecutor(1024) as threads:  # It starts only as many as there are callers.
        asyncio.run(take_orders(count_from))


def worker(url):
    launch(url)
    DBOS.register_queue("steps", polling_interval_sec=POLL_SECONDS)
    Path("ready").touch()
    threading.Event().wait()


def client(url, workflow):
    async def count_from(number):
        options = {"workflow_name": workflow, "queue_name": "steps"}
        handle = await dbos.enqueue_async(options, number)
        return await handle.get_result(polling_interval_sec=POLL_SECONDS)

    dbos = DBOSClient(system_database_url=url)
    asyncio.run(take_orders(count_from))


if __name__ == "__main__":
    {"direct": direct, "worker": worker, "client": client}[sys.argv[1]](*sys.argv[2:])
