"""The archive under faults: watching its moves, and reading back and erasing all that it holds."""

import asyncio
import hashlib
import time
from collections import Counter
from pathlib import Path

from stepwell.blobs.marked import MARKS
from stepwell.core.errors import UnavailableError
from stepwell.runtime.archive import moving
from stepwell.runtime.runs.reading import read_history
from tests.chaos.acts import calling, scan_of
from tests.chaos.checks import outputs
from tests.chaos.ledger import note
from tests.support.archive import history_in_redis, make_due
from tests.support.deployment import PATIENCE

MOVES = "whatever is idle leaves Redis"
EVENTS = "every run's events read back whole"
STATE = "every thread's state and files read back whole"
ERASURE = "erasing leaves no key and no blob"

_MOVE_SECONDS = 0.05
_AT_ONCE = 16


class Mount:
    """A blob store in a folder behind a link, which can go away as a mount does."""

    def __init__(self, folder):
        self.disk, self._link = Path(folder, "disk"), Path(folder, "blobs")
        self.url = self._link.as_uri()
        self.disk.mkdir()
        self.start()

    def start(self):
        self._link.symlink_to(self.disk)

    def kill(self):
        self._link.unlink()


def watch():
    """In a worker. Each move goes into the ledger, with a digest of the events that Redis had."""
    finish, end_move = moving.finish, moving._end_move

    async def watched_finish(redis, blobs, move):
        if move.owner.startswith("run:"):
            key = f"{redis.keys.base}{move.owner}:events"
            events = await redis.database.execute("LRANGE", key, 0, -1)
            note("logged", move.owner.removeprefix("run:"), [len(events), _digest(events)])
        with calling(f"{move.owner}/move"):
            try:
                await finish(redis, blobs, move)
            except UnavailableError:
                note("unavailable", "move")
                raise

    async def slow_end_move(*arguments):
        await asyncio.sleep(_MOVE_SECONDS)  # So that a fault or a run can arrive meanwhile.
        await end_move(*arguments)

    moving.finish, moving._end_move = watched_finish, slow_end_move


def _digest(events):
    return hashlib.sha256(b"".join(events)).hexdigest()


def under_way(ledger):
    """The ledger's line for each move that has not ended, and its run or thread."""
    calls = (call for call in ledger.calls_in_flight() if call.name.endswith("/move"))
    return [(call, call.name.removesuffix("/move")) for call in calls]


async def is_away(stack, kind, id):
    key = stack.app._tenant.keys.key(kind, id)
    return await stack.backend.database.execute("HEXISTS", key, "away")


async def left_in_redis(stack, patience=PATIENCE):
    """The history that the workers do not move, though all runs have ended."""
    fewest, deadline = None, None
    while left := _of_runs_and_threads(await history_in_redis(stack)):
        if fewest is None or len(left) < fewest:
            fewest, deadline = len(left), time.monotonic() + patience
        elif time.monotonic() > deadline:
            break
        await make_due(stack)  # The lease of a move that a kill cut off need not be sat out.
        await asyncio.sleep(0.5)
    return left


async def read_events(stack, ledger, runs):
    """The violations, and how often each reason is given for a change of status."""
    reasons = Counter()

    async def check(run):
        changes = [event.data for event in await stack.events(run, "status")]
        reasons.update(change.get("reason") for change in changes)
        statuses = [change["status"] for change in changes]
        if statuses[:1] + statuses[-1:] != ["queued", run.status]:
            yield f"{run.id} is {run.status}, and its events say {statuses}"
        events = await read_history(stack.app._tenant, "LRANGE", run.id, "events", [0, -1])
        for count, digest in (line.value for line in ledger.lines("logged", run.id)):
            if _digest(events[:count]) != digest:
                yield f"{run.id} has {len(events)} events, and not the {count} that were moved"

    return await _each(check, runs), reasons


async def wrong_threads(workload):
    """A thread is as its last job left it, and a fork as the job that it was taken from."""
    app, histories, so_far = workload.stack.app, {}, {}
    for id, job in workload.jobs.items():
        histories[job.thread] = so_far[id] = [*histories.get(job.thread, ()), job]
    for fork in await workload.runs():
        if fork.id in workload.forks:
            histories[fork.thread] = so_far[workload.forks[fork.id]]

    async def check(thread):
        jobs = histories[thread]
        output = outputs(jobs, workload.ledger)[-1]
        (last,) = await app.threads.history(thread, limit=1)
        if (state := {key: last.values.get(key) for key in ("jobs", "log")}) != output:
            yield f"{thread} has the state {state}, not {output}"
        scans = [None, *(job.name for job in jobs if "scan" in job.steps)]
        if last.values.get("scanned") != (scans[-1] and scan_of(scans[-1])):
            yield f"{thread} has not the scan of {scans[-1]}"
        paths = [file.path for file in await app.files.list(thread)]
        files = {path: (await app.files.get(thread, path)).decode() for path in paths}
        if files != (written := _files(jobs, workload.ledger)):
            yield f"{thread} has the files {files}, not {written}"

    return await _each(check, histories)


def _files(jobs, ledger):
    files = {}
    for job in (job for job in jobs if "file" in job.steps):
        files |= {path: content.decode() for path, content in job.files.items()}
        files["orders.txt"] = files.get("orders.txt", "") + files[f"in/{job.name}"]
        for line in ledger.lines("acted", f"{job.name}/stamp")[:1]:
            files[f"out/{job.name}"] = line.value
    return files


async def left_by_erasing(stack, mount, runs):
    async def erase(user):
        if not (await stack.app.erase(user=user)).found:
            yield f"{user} was not found"

    faults = await _each(erase, {run.user for run in runs})
    keys = _of_runs_and_threads(await stack.keys())
    blobs = [it for it in mount.disk.rglob("*") if it.is_file() and it.parent.name != MARKS]
    return [*faults, *keys, *map(str, blobs)]


def _of_runs_and_threads(keys):
    return [key for key in keys if key.startswith(("run:", "thread:"))]


async def _each(check, items):
    faults, remaining = [], iter(items)

    async def check_some():
        for item in remaining:
            faults.extend([fault async for fault in check(item)])

    await asyncio.gather(*(check_some() for _ in range(_AT_ONCE)))
    return faults
