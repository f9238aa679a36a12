"""A process's leases: taking them, renewing them, and stopping the deliveries that lose theirs."""

import asyncio
import os
import socket
import uuid
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import structlog

from stepwell.core.errors import describe
from stepwell.core.loops import cancel_all
from stepwell.db.scripts import Duration, script
from stepwell.runtime.backend import Backend, Tenant
from stepwell.runtime.fleet.queue import Wakeup
from stepwell.runtime.worker.delivery.delivery import Delivery
from stepwell.runtime.worker.delivery.lease import (
    Holder,
    Lease,
    OnArchivedThread,
    Suspect,
    hand_back,
)

log = structlog.get_logger()

RENEWALS_A_LEASE = 4
_PATIENCE_SECONDS = 2

Taken = Lease | Suspect | OnArchivedThread | Wakeup | None


class Held(NamedTuple):
    run: str
    token: str


@script
async def renew(tenant: Tenant, lease: Duration, held: Iterable[Held]) -> list[str]:
    """Extend the leases, and give the tokens of those whose runs should stop."""


class Leases:
    """The deliveries that a process has under way, and their leases."""

    def __init__(self, backend: Backend, crash_limit: int) -> None:
        self._backend = backend
        name = f"{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:6]}"
        channel = backend.fleet.keys.key("worker", name)
        self.holder = Holder(name, channel, backend.settings.lease_seconds, crash_limit)
        self._deliveries: dict[str, Delivery] = {}
        self._renewing: set[Tenant] = set()
        self._overdue: dict[asyncio.Task[None], str] = {}
        """The takes that nobody waits for any more, and their tenants."""
        self._is_draining = False

    async def take(self, wakeup: Wakeup) -> Taken:
        """None also if the tenant's server does not answer, or has yet to answer an earlier take.

        So a tenant whose shard is down cannot fill a worker's slots.
        """
        if wakeup.tenant in self._overdue.values():
            return None
        tenant = Tenant(self._backend, wakeup.tenant)
        taking = asyncio.create_task(Lease.take(tenant, wakeup, self.holder))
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

    async def deliver(self, delivery: Delivery) -> None:
        self._deliveries[delivery.lease.token] = delivery
        if self._is_draining:
            delivery.drain()
        try:
            await delivery.run()
        finally:
            del self._deliveries[delivery.lease.token]

    def drain(self) -> None:
        self._is_draining = True
        for delivery in self._deliveries.values():
            delivery.drain()

    def stop(self) -> None:
        for delivery in self._deliveries.values():
            delivery.stop()

    async def keep(self) -> None:
        """Each tenant's are renewed apart, so a shard that is down costs no other its leases."""
        with self._backend.notifications.listening(self.holder.channel, self._on_cancel):
            async with asyncio.TaskGroup() as renewals:
                while True:
                    await asyncio.sleep(self.holder.lease_seconds / RENEWALS_A_LEASE)
                    for tenant, leases in self._leases_by_tenant().items():
                        if tenant not in self._renewing:
                            self._renewing.add(tenant)
                            renewals.create_task(self._renew(tenant, leases))

    def _leases_by_tenant(self) -> dict[Tenant, list[Held]]:
        by_tenant: defaultdict[Tenant, list[Held]] = defaultdict(list)
        for delivery in self._deliveries.values():
            lease = delivery.lease
            by_tenant[lease.tenant].append(Held(lease.run, lease.token))
        return by_tenant

    async def _renew(self, tenant: Tenant, leases: list[Held]) -> None:
        try:
            for token in await renew(tenant, self.holder.lease_seconds, leases):
                self._stop(token)
        except Exception:
            log.exception("renewing leases failed, and will be tried again", tenant=tenant.name)
        finally:
            self._renewing.discard(tenant)

    def _on_cancel(self, token: bytes | None) -> None:
        if token:
            self._stop(token.decode())

    def _stop(self, token: str) -> None:
        if delivery := self._deliveries.get(token):
            delivery.stop()

    async def aclose(self) -> None:
        await cancel_all(self._overdue)


async def _hand_back(taking: asyncio.Task[Taken]) -> None:
    """The take may have landed, and a lease that ran out would count as a crash."""
    try:
        if isinstance(lease := await taking, Lease):
            await hand_back(lease.tenant, lease.fence)
    except Exception as error:  # noqa: BLE001 - the lease will hand it over
        log.warning("a run that was taken late is not handed back", error=describe(error))
