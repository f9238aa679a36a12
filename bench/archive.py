"""What an archived run leaves in Redis, and whether many slow it down: `python -m bench.archive`.

Each of two deployments executes and archives real runs of ten steps. It then copies their records
and bundles under new ids, since executing 100,000 would take a quarter of an hour. The two take
turns at being timed, with an fsync on every write.
"""

import argparse
import asyncio
import random
import time
import uuid
from collections import defaultdict
from contextlib import AsyncExitStack

from bench.deployment import Deployment
from bench.footprint import bytes_by_kind, print_kinds
from bench.load import STEPS, against, count_through, drive, print_slowdowns
from bench.processes import Processes
from stepwell.runtime.archive import bundle, moving

TARGET_SLOWDOWN, TARGET_BYTES = 1.5, 1500
PAGE = 20
RANDOM = random.Random(0)

# Gives a run and its thread new ids, new bundles and the next place in each index.
COPY = """
local base, old, new = KEYS[1], ARGV[1], ARGV[2]
local oldest = redis.call('ZRANGE', base .. 'runs:skill:steps', 0, 0, 'WITHSCORES')[2]
local order = string.format('%d', oldest - 1)
for _, kind in ipairs({'run:', 'thread:'}) do
  redis.call('COPY', base .. kind .. old, base .. kind .. new)
end
redis.call('HSET', base .. 'run:' .. new, 'order', order, 'archive', ARGV[3])
redis.call('HSET', base .. 'thread:' .. new, 'last_run', new, 'archive', ARGV[4])
for _, index in ipairs({'runs:skill:steps', 'runs:status:succeeded', 'threads', 'threads:user:',
                        'threads:updated'}) do
  redis.call('ZADD', base .. index, order, new)
end"""


class Archive:
    def __init__(self, app, client, blobs):
        self._app, self._client, self._blobs = app, client, blobs
        self._base, self._ids = app._tenant.keys.base, []
        self.times = defaultdict(list)

    async def execute(self, count):
        """Measures the second half, which no longer adds to the drift samples."""
        await self._execute_and_move(count)
        before, used = bytes_by_kind(self._client), self._used()
        stored = sum(path.stat().st_size for path in self._blobs.glob("*/*"))
        seconds = await self._execute_and_move(count)
        sizes, grown = bytes_by_kind(self._client) - before, (self._used() - used) / count
        stored = sum(path.stat().st_size for path in self._blobs.glob("*/*")) - stored
        kept = sizes.total() / count
        print(f"An archived run has {kept:,.0f} bytes in keys {against(kept, most=TARGET_BYTES)},")
        print(f"added {grown:,.0f} to used_memory, and has {stored / count:,.0f} in blobs.")
        print(f"Moving it took {1000 * seconds / count:.2f} ms of a worker's CPU.")
        print_kinds(sizes, count, "run")

    def copy_up_to(self, size):
        """The copies are older than the originals. `_ids` is newest first."""
        self._ids = self._client.zrevrange(f"{self._base}runs:skill:steps", 0, -1)
        bundles = {
            id: [self._client.hget(f"{self._base}{it}:{id}", "archive") for it in ("run", "thread")]
            for id in self._ids
        }
        copy, originals = self._client.register_script(COPY), list(bundles)
        with self._client.pipeline(transaction=False) as pipeline:
            while len(self._ids) < size:
                old, names = RANDOM.choice(originals), [uuid.uuid4().hex, uuid.uuid4().hex]
                self._ids.append(str(uuid.uuid4()))
                copy([self._base], [old, self._ids[-1], *names], pipeline)
                for source, name in zip(bundles[old], names, strict=True):
                    (self._blobs / name).mkdir()
                    (self._blobs / name / bundle.NAME).hardlink_to(
                        self._blobs / source / bundle.NAME
                    )
            pipeline.execute()

    async def sample(self):
        runs, threads = self._app.runs, self._app.threads
        deep = self._ids[RANDOM.randrange(len(self._ids) * 9 // 10, len(self._ids) - PAGE)]
        submitted = await self._timed("submit", runs.submit("steps", {"count": 0}))
        await threads.delete(submitted.thread)
        for name, page in {
            "list the first page": lambda: runs.list(limit=PAGE),
            "list a deep page": lambda: runs.list(limit=PAGE, before=deep),
            "the same, by status": lambda: runs.list(limit=PAGE, before=deep, status="succeeded"),
            "the same, no outputs": lambda: runs.list(limit=PAGE, before=deep, outputs=False),
            "a deep page of threads": lambda: threads.list(limit=PAGE, before=deep),
        }.items():
            assert len(await self._timed(name, page())) == PAGE
        run = await self._timed("get a run", runs.get(RANDOM.choice(self._ids)))
        assert run.output["count"] >= STEPS
        assert len((await self._timed("open its trace", runs.trace(run.id))).steps) == STEPS

    async def _execute_and_move(self, count):
        await drive(lambda number: count_through(self._app, "steps", number), 32, times=count)
        await asyncio.sleep(0.01)
        began = time.process_time()
        await moving.move_due(self._app._tenant.partition, self._app._backend.blobs, 0, 0)
        return time.process_time() - began

    def _used(self):
        memory = self._client.info("memory")
        return memory["used_memory"] - memory["mem_clients_normal"] - memory["mem_aof_buffer"]

    async def _timed(self, name, call):
        started = time.perf_counter()
        result = await call
        self.times[name].append(time.perf_counter() - started)
        return result


async def filled(cleanup, size, executed):
    processes = cleanup.enter_context(Processes())
    (blobs := processes.folder / "blobs").mkdir()
    deployment = Deployment(processes, "steps")  # Its worker leaves the moving to this process.
    app = await cleanup.enter_async_context(deployment.connect(blob_url=str(blobs)))
    worker, archive = deployment.start_worker(), Archive(app, deployment.redis(), blobs)
    await archive.execute(executed // 2)
    worker.terminate()  # Or it would take the runs whose submission is timed.
    archive.copy_up_to(size)
    return archive


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=[10_000, 100_000])
    parser.add_argument("--executed", type=int, default=3000, help="how many of each are real")
    parser.add_argument("--samples", type=int, default=200)
    options = parser.parse_args()
    async with AsyncExitStack() as cleanup:
        small, large = [await filled(cleanup, size, options.executed) for size in options.sizes]
        for _ in range(options.samples):
            for archive in RANDOM.sample([small, large], 2):
                await archive.sample()
    print_slowdowns(small.times, large.times, TARGET_SLOWDOWN)


if __name__ == "__main__":
    asyncio.run(main())
