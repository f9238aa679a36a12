"""What a wide fan-out costs, and whether it keeps to its limits: `python -m bench.fan_out`.

One run sends each item to a step that sleeps 200 ms, or to a child run with one such step. Two
workers serve it, at the default lease. The ideal is the time that the sleeps alone would take at
the limit, so a ratio that holds as the size grows is linear.
"""

import argparse
import asyncio
import itertools
import tempfile
import time
from pathlib import Path

from tests.support.deployment import Cluster, tenant_of
from tests.support.redis_server import RedisServer

WORKERS, SEATS, CHILDREN_AT_ONCE = 2, 32, 40
SECONDS = 0.2

FAN_OUT = """
graph = StateGraph(State).add_node(one)
graph.add_conditional_edges(START, lambda state: [Send("one", n) for n in range(state["given"])])
"""
ASYNC_WORK = f"mark('in'); await asyncio.sleep({SECONDS}); mark('out')"
SYNC_WORK = f"mark('in'); time.sleep({SECONDS}); mark('out')"
CHILD = f"async def work(state): {ASYNC_WORK}; return {{'log': [state['given']]}}"
CALL = "{'log': (await call_skill('child', {'given': n}))['log']}"
CASES = {
    "async": (f"async def one(n): {ASYNC_WORK}; return {{'log': [n]}}", SEATS),
    "sync": (f"def one(n): {SYNC_WORK}; return {{'log': [n]}}", SEATS),
    "children": (f"async def one(n): return {CALL}", CHILDREN_AT_ONCE),
}


async def measure(cluster, source, size):
    """The seconds, the most steps at once, and how many leases were lost."""
    async with tenant_of(cluster) as stack:
        await stack.publish(CHILD, f"concurrency = {CHILDREN_AT_ONCE}", name="child")
        skill = await stack.publish(source + FAN_OUT)
        await stack.wait(await stack.runs.submit(skill, {"given": 1}))  # Loads the skill.
        started = time.monotonic()
        run = await stack.runs.wait((await stack.runs.submit(skill, {"given": size})).id)
        seconds = time.monotonic() - started
        assert run.status == "succeeded", run.error
        assert run.output["log"] == list(range(size))
        assert stack.marks.count("in") == size + 1, "a step ran twice"
        peak = max(itertools.accumulate(1 if mark == "in" else -1 for mark in stack.marks))
        changes = await stack.events(run, "status")
        return seconds, peak, sum(event.data.get("reason") == "worker lost" for event in changes)


async def compare(cluster, case, sizes):
    source, limit = CASES[case]
    for size in sizes:
        seconds, peak, lost = await measure(cluster, source, size)
        ratio = seconds / (size * SECONDS / limit)
        print(
            f"{case:9} {size:6,} items {seconds:6.1f} s  {ratio:4.2f} x ideal  "
            f"peak {peak:2} of {limit:2}  leases lost {lost}",
            flush=True,
        )


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as redis:
        cluster = Cluster(Path(folder), redis_url=redis.url)
        try:
            for _ in range(WORKERS):
                cluster.worker("--concurrency", SEATS)
            for case in options.cases:
                await compare(cluster, case, options.sizes)
        finally:
            cluster.close()


if __name__ == "__main__":
    asyncio.run(main())
