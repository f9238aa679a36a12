"""Keeping the leases of a process's deliveries, and stopping those that should no longer run."""

import asyncio
import os
import socket
import uuid
from collections import defaultdict

import structlog

from stepwell.runtime.backend import Backend, Tenant
from stepwell.runtime.worker.delivery.delivery import Delivery
from stepwell.runtime.worker.delivery.lease import Holder, Lease, renew

log = structlog.get_logger()

RENEWALS_A_LEASE = 4


class Leases:
    def __init__(self, backend: Backend, crash_limit: int) -> None:
        self._backend = backend
        name = f"{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:6]}"
        channel = backend.fleet.keys.key("worker", name)
        self.holder = Holder(name, channel, backend.settings.lease_seconds, crash_limit)
        self._deliveries: dict[str, Delivery] = {}
        self._renewing: set[Tenant] = set()
        self._is_draining = False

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

    def _leases_by_tenant(self) -> dict[Tenant, list[Lease]]:
        by_tenant: defaultdict[Tenant, list[Lease]] = defaultdict(list)
        for delivery in self._deliveries.values():
            by_tenant[delivery.lease.tenant].append(delivery.lease)
        return by_tenant

    async def _renew(self, tenant: Tenant, leases: list[Lease]) -> None:
        try:
            for token in await renew(tenant, leases, self.holder.lease_seconds):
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
