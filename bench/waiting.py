"""Whether waiting runs slow anything down, and what each costs: `python -m bench.waiting`.

Two deployments are filled with real runs that wait for a person, and then take turns at being
timed, so that a drift of the machine hits both. Redis fsyncs while they are timed.
"""

import argparse
import asyncio
import random
import time
from collections import defaultdict
from contextlib import AsyncExitStack

from bench.deployment import Deployment, start_redis
from bench.footprint import bytes_by_kind, print_kinds
from bench.load import against, drive, print_slowdowns
from bench.processes import Processes

TARGET_SLOWDOWN, TARGET_KILOBYTES = 1.5, 20
USERS = 100
RANDOM = random.Random(0)


class Backlog:
    def __init__(self, app, size):
        self._runs, self._size, self._waiting = app.runs, size, []
        self.times = defaultdict(list)

    async def fill(self, client):
        before, used = bytes_by_kind(client), client.info("memory")["used_memory"]
        await drive(self._add, 64, times=self._size)
        sizes = bytes_by_kind(client) - before
        grown = (client.info("memory")["used_memory"] - used) / self._size / 1000
        kilobytes = sizes.total() / self._size / 1000
        print(
            f"{self._size:6,} waiting: {kilobytes:.1f} KB a run in keys, and Redis grew by "
            f"{grown:.1f} {against(max(kilobytes, grown), most=TARGET_KILOBYTES)}"
        )
        print_kinds(sizes, self._size, "run")
        self.times.clear()

    async def sample(self, number):
        """Adds one run and ends another, so as many wait afterwards."""
        await self._add(number)
        run = self._waiting.pop(RANDOM.randrange(len(self._waiting)))
        answer = self._runs.resume(run.id, True, question=run.questions[0].id)
        ended = await self._until_stopped("resume", answer)
        assert ended.output["approved"] is True, ended
        # Pages that are full at either size, or the larger would be timed on more rows.
        assert await self._timed("list", self._runs.list(status="waiting", limit=20))
        assert await self._timed("list a user's", self._runs.list(user=run.user, limit=20))

    async def _add(self, number):
        submit = self._runs.submit("approval", {"order": number}, user=f"u{number % USERS}")
        run = await self._until_stopped("submit", submit)
        assert run.status == "waiting", run
        self._waiting.append(run)

    async def _until_stopped(self, name, call):
        async def and_wait():
            return await self._runs.wait((await self._timed(name, call)).id, timeout=120)

        return await self._timed(f"{name} and wait", and_wait())

    async def _timed(self, name, call):
        started = time.perf_counter()
        result = await call
        self.times[name].append(time.perf_counter() - started)
        return result


async def filled(cleanup, size):
    processes = cleanup.enter_context(Processes())
    url = start_redis(processes, "--appendonly", "yes", "--appendfsync", "no")
    deployment = Deployment(processes, "approval", redis_url=url)
    app = await cleanup.enter_async_context(deployment.connect())
    await deployment.start_workers(app, 2)
    backlog = Backlog(app, size)
    await backlog.fill(deployment.redis())
    deployment.redis().config_set("appendfsync", "always")
    return backlog


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=[2000, 20_000])
    parser.add_argument("--samples", type=int, default=200)
    options = parser.parse_args()
    async with AsyncExitStack() as cleanup:
        small, large = [await filled(cleanup, size) for size in options.sizes]
        for number in range(options.samples):
            for backlog in RANDOM.sample([small, large], 2):
                await backlog.sample(number)
    print_slowdowns(small.times, large.times, TARGET_SLOWDOWN)


if __name__ == "__main__":
    asyncio.run(main())
