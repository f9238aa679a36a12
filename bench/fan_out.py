"""What a wide fan-out costs, and whether it keeps to its limits: `python -m bench.fan_out`.

One run sends each item to a step that sleeps 200 ms, or to a child run with one such step. Two
workers serve it, at the default lease. The ideal is the time that the sleeps alone would take at
the limit, so a ratio that holds as the size grows is linear. The CPU time is the workers'.

Then each branch of a run asks a question, and the questions are answered one by one.
"""

import argparse
import asyncio
import itertools
import tempfile
import time
from pathlib import Path

import psutil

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
ASKS = "async def one(n): mark('in'); return {'log': [ask(n)]}"


def cpu_seconds(cluster):
    return sum(sum(psutil.Process(worker.pid).cpu_times()[:2]) for worker in cluster.workers)


async def measure(cluster, source, size):
    """The seconds, those of CPU, the most steps at once, and how many leases were lost."""
    async with tenant_of(cluster) as stack:
        await stack.publish(CHILD, f"concurrency = {CHILDREN_AT_ONCE}", name="child")
        skill = await stack.publish(source + FAN_OUT)
        await stack.wait(await stack.runs.submit(skill, {"given": 1}))  # Loads the skill.
        started, used = time.monotonic(), cpu_seconds(cluster)
        run = await stack.runs.wait((await stack.runs.submit(skill, {"given": size})).id)
        seconds, cpu = time.monotonic() - started, cpu_seconds(cluster) - used
        assert run.status == "succeeded", run.error
        assert run.output["log"] == list(range(size))
        assert stack.marks.count("in") == size + 1, "a step ran twice"
        peak = max(itertools.accumulate(1 if mark == "in" else -1 for mark in stack.marks))
        changes = await stack.events(run, "status")
        lost = sum(event.data.get("reason") == "worker lost" for event in changes)
        return seconds, cpu, peak, lost


async def compare(cluster, case, sizes):
    source, limit = CASES[case]
    first = None
    for size in sizes:
        seconds, cpu, peak, lost = await measure(cluster, source, size)
        first = first or cpu
        ratio = seconds / (size * SECONDS / limit)
        print(
            f"{case:9} {size:6,} items {seconds:6.1f} s  {ratio:4.2f} x ideal  "
            f"CPU {cpu:5.2f} s, {cpu / first:4.1f} x the first  "
            f"peak {peak:2} of {limit:2}  leases lost {lost}",
            flush=True,
        )


async def answer_one_by_one(cluster, size):
    async with tenant_of(cluster) as stack:
        execute = stack.backend.database.execute
        run = await stack.run(ASKS + FAN_OUT, input={"given": size})
        used, before = cpu_seconds(cluster), await execute("INFO", "stats")
        for question in run.questions:
            run = await stack.answer(run, question.value, question=question.id)
        cpu, after = cpu_seconds(cluster) - used, await execute("INFO", "stats")
        assert run.output["log"] == list(range(size))
        sent = (after["total_net_input_bytes"] - before["total_net_input_bytes"]) / size
        print(
            f"questions {size:6,} items {stack.marks.count('in'):6,} executions  an answer takes "
            f"{cpu / size * 1000:.0f} ms of CPU, and sends Redis {sent:,.0f} bytes",
            flush=True,
        )


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("--questions", type=int, nargs="*", default=[25, 100])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as redis:
        cluster = Cluster(Path(folder), redis_url=redis.url)
        try:
            for _ in range(WORKERS):
                cluster.worker("--concurrency", SEATS)
            for case in options.cases:
                await compare(cluster, case, options.sizes)
            for size in options.questions:
                await answer_one_by_one(cluster, size)
        finally:
            cluster.close()


if __name__ == "__main__":
    asyncio.run(main())
