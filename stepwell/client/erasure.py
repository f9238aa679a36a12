"""Removing one user from every store."""

import asyncio
from collections import Counter

from stepwell.memory.wire import MAX_NAME_CHARACTERS
from stepwell.runtime import presets, schedules, threads
from stepwell.runtime.arguments import checked_name
from stepwell.runtime.backend import Tenant
from stepwell.runtime.records import Record

_THREADS_AT_ONCE = 50


class Erased(Record):
    """How many of each were deleted."""

    memories: int = 0
    store_items: int = 0
    queries: int = 0
    schedules: int = 0
    assistants: int = 0
    threads: int = 0
    runs: int = 0
    stopped_runs: int = 0
    """Those among `runs` that had not ended."""
    checkpoints: int = 0
    events: int = 0


async def erase(tenant: Tenant, user: str) -> Erased:
    """Schedules make runs, and runs make memories, so they go in that order."""
    checked_name(user, "user", MAX_NAME_CHARACTERS)  # Memory takes longer ids than runs do.
    counts: Counter[str] = Counter()
    for schedule in await schedules.find(tenant, lambda owner: owner == user):
        counts["schedules"] += await schedules.delete(tenant, schedule.id)
    async for preset in presets.find(tenant, [user]):
        await presets.delete(tenant, preset)
        counts["assistants"] += 1
    while some := await threads.ids(tenant, user, _THREADS_AT_ONCE):
        counts["threads"] += len(some)
        for deleted in await asyncio.gather(*(threads.delete(tenant, thread) for thread in some)):
            counts.update(vars(deleted))
    counts.update(await tenant.backend.memory.erase(tenant.name, user))
    return Erased(**counts)
