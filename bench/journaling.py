"""What journaling adds to an agent's turn: `python -m bench.journaling`.

A turn is a run of `create_agent` with a scripted model: a reply that calls two tools, their
results, and a last reply. Two workers, each with a Redis of its own, take turns. One is
`stepwell worker`, and the other has LangChain's own methods for tools and chat models put back.
"""

import argparse
import asyncio
import secrets
import statistics
import sys
from collections import Counter
from contextlib import AsyncExitStack

import psutil

from bench.deployment import Deployment, in_memory
from bench.footprint import bytes_by_kind, print_kinds
from bench.processes import PATIENCE, Processes
from stepwell.__main__ import main as stepwell_command
from stepwell.graphs.engine.patches import install_patches
from stepwell.graphs.journal.kinds import replies, tools
from stepwell.graphs.private_api.patching import unpatched

TURN = ["human", "ai", "tool", "tool", "ai"]
BLOCK = 10
"""The turns of the long chat that give one ratio."""
WINDOW = 30
"""The turns before a mark, over which the long chat's CPU is taken."""


def work_without_journaling():
    install_patches()
    for patch in (*tools.PATCHES, *replies.PATCHES):
        setattr(patch.owner, patch.name, unpatched[patch.wrapper])
    stepwell_command()


class Side:
    def __init__(self, processes, *, is_journaled):
        self.deployment = Deployment(processes, "agent", **in_memory(processes))
        self.is_journaled, self.redis, self.app = is_journaled, self.deployment.redis(), None
        command = (sys.executable, "-m", "stepwell" if is_journaled else "bench.journaling")
        worker = processes.start("worker", *command, "worker", variables=self.deployment.variables)
        self._worker, self._lengths = psutil.Process(worker.pid), Counter()

    async def turn(self, thread):
        said = {"role": "user", "content": secrets.token_hex(512)}
        run = await self.app.runs.submit("agent", {"messages": [said]}, thread=thread)
        run = await self.app.runs.wait(run.id, timeout=PATIENCE)
        assert run.status == "succeeded", (run.status, run.error)
        self._lengths[thread] += 1
        assert [each["type"] for each in run.output["messages"]] == TURN * self._lengths[thread]
        return run

    async def warm_up(self):
        for _ in range(30):
            run = await self.turn(secrets.token_hex(8))
        events = [event async for event in self.app.runs.events(run.id, follow=False)]
        assert any(event.type == "effect" for event in events) == self.is_journaled

    def cpu_seconds(self):
        return sum(self._worker.cpu_times()[:2])

    def bytes_received(self):
        return self.redis.info()["total_net_input_bytes"]


async def cpu_ms(sides, threads):
    """Each worker's, for a turn. They alternate, so that both meet the same load on the machine."""
    before = {side: side.cpu_seconds() for side in sides}
    for number, thread in enumerate(threads):
        for side in sides[::-1] if number % 2 else sides:
            await side.turn(thread)
    return [1000 * (side.cpu_seconds() - before[side]) / len(threads) for side in sides]


def print_row(name, on, off, remark=""):
    digits = 0 if "bytes" in name else 1
    print(
        f"  {name:26} {on:12,.{digits}f} {off:12,.{digits}f} {on / off:7.3f} {remark}", flush=True
    )


def print_cpu(pairs):
    ratios = [on / off for on, off in pairs]
    spread = f"({min(ratios):.2f} to {max(ratios):.2f})"
    print_row("worker CPU ms a turn", *map(statistics.mean, zip(*pairs, strict=True)), spread)


async def first_turns(sides, rounds, turns):
    held = {side: bytes_by_kind(side.redis) for side in sides}
    received, pairs = {side: side.bytes_received() for side in sides}, []
    for number in range(rounds):
        pairs.append(await cpu_ms(sides, [f"{number}-{each}" for each in range(turns)]))
    count = rounds * turns
    sent = [(side.bytes_received() - received[side]) / count for side in sides]
    kept = [bytes_by_kind(side.redis) - held[side] for side in sides]
    print("The first turn of a thread")
    print_cpu(pairs)
    print_row("bytes kept a turn", *(each.total() / count for each in kept))
    print_row("bytes sent to Redis a turn", *sent)
    print("  kept only with journaling:")
    print_kinds(kept[0] - kept[1], count, "turn")


async def long_chat(sides, marks):
    held, pairs, first = {side: bytes_by_kind(side.redis) for side in sides}, [], None
    for count in range(BLOCK, max(marks) + 1, BLOCK):
        pairs.append(await cpu_ms(sides, ["chat"] * BLOCK))
        if count in marks:
            kept = [bytes_by_kind(side.redis) - held[side] for side in sides]
            on, off = (each.total() / count for each in kept)
            first = first or on
            print(f"A chat of {count} turns, which keeps {on * count / 1e6:.2f} MB")
            print_cpu(pairs[-WINDOW // BLOCK :])
            print_row("bytes kept a turn", on, off, f"({on / first:.2f} of that at {min(marks)})")
            print_kinds(kept[0], count, "turn")


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10, help="of 50 first turns on each side")
    parser.add_argument("--turns", type=int, nargs="+", default=[50, 200, 400])
    options = parser.parse_args()
    if options.rounds < 1 or any(mark < 1 or mark % BLOCK for mark in options.turns):
        parser.error(f"--rounds must be at least 1, and --turns positive multiples of {BLOCK}")
    with Processes() as processes:
        async with AsyncExitStack() as cleanup:
            sides = [Side(processes, is_journaled=each) for each in (True, False)]
            for side in sides:
                side.app = await cleanup.enter_async_context(side.deployment.connect())
                await side.warm_up()
            print(f"{'':28} {'journaled':>12} {'not':>12} {'ratio':>7}")
            await first_turns(sides, options.rounds, 50)
            await long_chat(sides, options.turns)


if __name__ == "__main__":
    if sys.argv[1:] == ["worker"]:
        work_without_journaling()
    else:
        asyncio.run(main())
