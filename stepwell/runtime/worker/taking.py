"""Taking runs, without letting a tenant whose shard is down fill a worker's slots."""

import asyncio
from typing import Literal

import structlog

from stepwell.core.errors import describe
from stepwell.runtime.backend import Backend, Tenant
from stepwell.runtime.fleet.queue import Wakeup
from stepwell.runtime.worker.delivery.lease import Holder, Lease

log = structlog.get_logger()

_PATIENCE_SECONDS = 2

Taken = Lease | Literal["stale", "suspect"]


class Taker:
    def __init__(self, backend: Backend, holder: Holder) -> None:
        self._backend, self._holder = backend, holder
        self._overdue: dict[asyncio.Task[None], str] = {}
        """The takes that nobody waits for any more, and their tenants."""

    async def take(self, wakeup: Wakeup) -> Taken | None:
        """None if the tenant's server does not answer, or has yet to answer an earlier take."""
        if wakeup.tenant in self._overdue.values():
            return None
        tenant = Tenant(self._backend, wakeup.tenant)
        taking = asyncio.create_task(Lease.take(tenant, wakeup.run, self._holder))
        try:
            await asyncio.wait([taking], timeout=_PATIENCE_SECONDS)
        except asyncio.CancelledError:
            taking.cancel()
            raise
        if taking.done():
            return taking.result()
        overdue = asyncio.create_task(_hand_back(taking))
        self._overdue[overdue] = wakeup.tenant
        overdue.add_done_callback(self._overdue.pop)
        return None

    async def aclose(self) -> None:
        if pending := [task for task in self._overdue if task.cancel()]:
            await asyncio.wait(pending)


async def _hand_back(taking: asyncio.Task[Taken]) -> None:
    """The take may have landed, and a lease that ran out would count as a crash."""
    try:
        if isinstance(lease := await taking, Lease):
            await lease.hand_back()
    except Exception as error:  # noqa: BLE001 - the lease will hand it over
        log.warning("a run that was taken late is not handed back", error=describe(error))
