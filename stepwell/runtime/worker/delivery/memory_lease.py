"""Keeping a run for as long as the memory service may accept a write of its worker."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

from stepwell.core.errors import FencedError, UnavailableError
from stepwell.core.loops import run_on
from stepwell.db.scripts import Duration, script
from stepwell.runtime.backend import Tenant
from stepwell.runtime.fence import Fence
from stepwell.runtime.worker.delivery.lease import Lease

Write = Callable[[], Coroutine[Any, Any, Any]]


class MemoryLease:
    """The `Lease` of one delivery. Steps use it from any thread."""

    def __init__(self, lease: Lease) -> None:
        self._lease, backend = lease, lease.tenant.backend
        self._loop = backend.database.loop
        self.seconds = backend.settings.lease_seconds
        # Each write that has no answer yet, and when it can no longer be accepted.
        self._unanswered: dict[asyncio.Task[Any], float] = {}
        self._is_closed = False

    async def cover(self, seconds: float, write: Write) -> Any:
        return await run_on(self._loop, self._cover(seconds, write))

    async def close(self) -> None:
        """Before the run is released: a cancelled step's write may still be on its way."""
        self._is_closed = True
        if writes := dict(self._unanswered):
            await asyncio.wait(writes, timeout=max(writes.values()) - time.monotonic())
        if self._unanswered:
            await asyncio.sleep(max(self._unanswered.values()) - time.monotonic())
        for task in writes:
            task.cancel()

    async def _cover(self, seconds: float, write: Write) -> Any:
        end = time.monotonic() + seconds
        await _extend_lease(self._lease.tenant, self._lease.fence, seconds)
        if self._is_closed:
            raise FencedError("This worker no longer holds the run.")
        task = asyncio.create_task(write())
        self._unanswered[task] = end
        task.add_done_callback(self._note_answer)
        return await asyncio.shield(task)

    def _note_answer(self, task: asyncio.Task[Any]) -> None:
        if not (task.cancelled() or isinstance(task.exception(), UnavailableError)):
            del self._unanswered[task]


@script
async def _extend_lease(tenant: Tenant, fence: Fence, lease: Duration) -> None:
    """Keep other workers from taking the run for this long."""
