"""How the console's pages slow down with size: `python -m bench.console`.

A real server, worker and Redis hold a small and a large case side by side, and requests to the two
take turns. Times are medians of whole HTTP requests on loopback.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.console import signed_in
from tests.support.deployment import Cluster, tenant_of
from tests.support.redis_server import RedisServer
from tests.support.server import serving, start_server

SKILL = """
    def work(state):
        if state["given"] == "ask":
            ask("Go on?", schema=bool)
        elif state["given"] == "sleep":
            pause_for(86400)
        elif state["given"] == "fail":
            raise ValueError("as planned")
        elif state["given"] > 1:
            return Command(update={"given": state["given"] - 1, "result": "x" * 200}, goto="work")
"""
QUESTIONS = ["ask"] * 15
RECENT = ["sleep", "fail", 1, 1, 1] * 16
_AT_ONCE = 50


async def fill(stack, skill, count):
    """The oldest runs ask, and the worker runs the newest. Between them, half are cancelled."""

    async def work(given):
        return await stack.runs.submit(skill, {"given": given}, user="u1")

    async def pad(number):
        run = await stack.runs.submit(skill, {"given": 1}, user="u1", delay=86400)
        return await stack.runs.cancel(run.id) if number % 2 else run

    runs = await asyncio.gather(*map(work, QUESTIONS))
    numbers = range(count - len(QUESTIONS) - len(RECENT))
    for at in range(0, len(numbers), _AT_ONCE):
        runs += await asyncio.gather(*map(pad, numbers[at : at + _AT_ONCE]))
    runs += await asyncio.gather(*map(work, RECENT))
    for run in runs[: len(QUESTIONS)] + runs[-len(RECENT) :]:
        while (await stack.runs.get(run.id)).status in ("queued", "running"):
            await asyncio.sleep(0.05)
    return {
        "inbox": "",
        "runs": "/runs",
        "runs, from the middle": f"/runs?before={runs[count // 2].id}",
        "runs, by status, skill and user": f"/runs?status=waiting&skill={skill}&user=u1",
    }


async def long_run(stack, skill, steps):
    run = await stack.runs.submit(skill, {"given": steps})
    run = await stack.runs.wait(run.id, 600)
    assert run.status == "succeeded", run.error
    return {"one run": f"/runs/{run.id}", "one step": f"/runs/{run.id}/steps/3"}


async def compare(visitors, cases, rounds):
    for name in cases[0]:
        times, sizes = ([], []), [0, 0]
        for _ in range(rounds):
            for side, (visitor, pages) in enumerate(zip(visitors, cases, strict=True)):
                began = time.perf_counter()
                reply = await visitor.http.get(f"/console{pages[name]}")
                times[side].append(1000 * (time.perf_counter() - began))
                sizes[side] = len(reply.raise_for_status().content) / 1000
        small, large = map(statistics.median, times)
        print(
            f"{name:32} {small:6.1f} ms {large:6.1f} ms  ratio {large / small:.2f}"
            f"  {sizes[0]:5.1f} kB {sizes[1]:5.1f} kB",
            flush=True,
        )


async def measure(cluster, options):
    server = start_server(cluster, requests_per_minute=0)
    async with tenant_of(cluster) as small, tenant_of(cluster) as large:
        skill = await small.publish(SKILL, f"max_steps = {max(options.steps) + 1}")
        async with serving(small, server) as served:
            stacks = (small, large)
            visitors = [await signed_in(served, "admin", tenant=it.tenant) for it in stacks]
            for unit, make in (("runs", fill), ("steps", long_run)):
                sizes = getattr(options, unit)
                cases = [await make(it, skill, n) for it, n in zip(stacks, sizes, strict=True)]
                print(f"{sizes[0]:,} against {sizes[1]:,} {unit}")
                await compare(visitors, cases, options.rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs=2, default=[100, 10_000])
    parser.add_argument("--steps", type=int, nargs=2, default=[10, 1000])
    parser.add_argument("--rounds", type=int, default=31)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as redis:
        cluster = Cluster(Path(folder), redis_url=redis.url)
        try:
            cluster.worker()
            asyncio.run(measure(cluster, options))
        finally:
            cluster.close()


if __name__ == "__main__":
    main()
