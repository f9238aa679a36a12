"""One run, whose worker dies at a chosen write. `python -m tests.chaos.crashes` tries them all."""

import asyncio
import signal
import sys
import tempfile
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from tests.chaos import bank, checks, launchers
from tests.chaos.archive import Mount
from tests.chaos.launchers import Point
from tests.chaos.ledger import Ledger
from tests.chaos.workload import STEPS, Job, Workload
from tests.support.deployment import Cluster, tenant_of, until
from tests.support.memory_service import MemoryService
from tests.support.redis_server import RedisServer

_LEASE_SECONDS = 5


@asynccontextmanager
async def deployed(folder, redis, **settings):
    cluster = Cluster(folder, redis_url=redis.url, lease_seconds=_LEASE_SECONDS, **settings)
    ledger = Ledger(folder)
    try:
        async with tenant_of(cluster) as stack, bank.serving(folder, ledger):
            workload = Workload(stack, ledger)
            await workload.prepare()
            yield workload
    finally:
        cluster.close()


async def finish(workload, *, or_else=lambda: False):
    """Answer its questions until every run has ended, and give the violations."""

    async def is_over():
        await workload.answer()
        return or_else() or await workload.has_ended()

    await until(is_over, "the runs to end")
    return await checks.violations(workload)


async def crash(workload, job, point):
    """Whether the worker got to `point`, and the violations once another has finished the run."""
    doomed = workload.stack.worker(prepare=partial(launchers.dying, point))
    await workload.submit(job)
    violations = await finish(workload, or_else=lambda: doomed.code is not None)
    if point == Point("after", "finish", len(await workload.runs())):
        doomed.wait()  # The last run is seen to end a moment before the worker does.
    if doomed.code is None:
        return False, violations
    return True, await _take_over(workload, doomed)


async def crash_after(workload, job, line, without=None):
    """The violations, once a worker has died at that line of the ledger and another has gone on."""
    doomed = workload.stack.worker(prepare=partial(launchers.dying_after, *line, without))
    await workload.submit(job)
    await finish(workload, or_else=lambda: doomed.code is not None)
    return await _take_over(workload, doomed)


async def _take_over(workload, doomed):
    assert doomed.code == -signal.SIGKILL, doomed.stderr
    await skip_to_takeover(workload.stack)
    workload.stack.worker(prepare=launchers.watched)
    return await finish(workload)


async def skip_to_takeover(stack):
    """With no worker alive, a lease or the wait for a lost message need not be sat out."""
    due = stack.app._tenant.keys.key("due")
    for run in await stack.runs.list():
        if run.status != "waiting":
            await stack.backend.database.execute("ZADD", due, "XX", 0, run.id)
    lines = stack.app._tenant.keys.key("lines")
    await stack.backend.database.execute("ZADD", lines, "XX", 0, "default")


async def sweep(root, redis, memory):
    async def attempt(point):
        folder = Path(tempfile.mkdtemp(dir=root))
        stores = {"memory_url": memory.url, "blob_url": Mount(folder).url}
        async with deployed(folder, redis, **stores) as workload:
            return workload, *await crash(workload, Job("job", "thread", STEPS), point)

    rehearsal, _, violations = await attempt(None)
    assert not violations, violations
    writes = {name: len(lines) for name, lines in rehearsal.ledger.by_name("wrote").items()}
    print("writes:", writes)
    kills = unknown = broken = 0
    for write, count in writes.items():
        for point in (Point(s, write, n + 1) for n in range(count) for s in ("before", "after")):
            workload, died, violations = await attempt(point)
            kills, broken = kills + died, broken + bool(violations)
            # A lost reply is asked about with no crash too, and that question has a cause.
            unknown += any("cause" not in doubt for doubt in workload.doubts.values())
            verdict = violations or ("ok" if died else "not reached")
            print(f"{point}: {verdict}", *workload.unknown_outcomes.elements(), flush=True)
    print(f"{kills} kills, {unknown} that cut a call off, {broken} with a violation")
    return broken


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as root,
        RedisServer(root) as redis,
        MemoryService(Path(root, "memory"), STEPWELL_LOG_LEVEL="error") as memory,
    ):
        sys.exit(bool(asyncio.run(sweep(root, redis, memory))))
