"""Bringing back the archived threads that queued runs need, in no slot of the worker's.

So a blob store that is slow or down holds up only those runs, and no drain.
"""

import asyncio

import structlog

from stepwell.core.errors import describe
from stepwell.core.loops import cancel_all
from stepwell.db.scripts import script
from stepwell.runtime.backend import Backend, Tenant
from stepwell.runtime.worker.delivery.lease import OnArchivedThread

log = structlog.get_logger()

_AT_ONCE = 16


class Fetcher:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._under_way: dict[OnArchivedThread, asyncio.Task[None]] = {}
        self._room = asyncio.Semaphore(_AT_ONCE)

    def begin(self, waiting: OnArchivedThread) -> None:
        if waiting not in self._under_way:
            self._under_way[waiting] = task = asyncio.create_task(self._fetch(waiting))
            task.add_done_callback(lambda _: self._under_way.pop(waiting))

    async def aclose(self) -> None:
        """The reconciler offers their runs to other workers."""
        await cancel_all(self._under_way.values())

    async def _fetch(self, waiting: OnArchivedThread) -> None:
        tenant = Tenant(self._backend, waiting.tenant)
        try:
            async with self._room:
                await self._backend.restorer.restore(tenant.keys, f"thread:{waiting.thread}")
        except Exception as error:  # noqa: BLE001 - the run meets it too, and fails with it
            log.warning("a thread cannot be brought back", run=waiting.run, error=describe(error))
        await _let_in(tenant, waiting.run)


@script
async def _let_in(tenant: Tenant, run_id: str) -> None:
    """Wake the run, to be taken whether or not its thread is back."""
