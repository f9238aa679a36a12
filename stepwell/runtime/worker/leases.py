"""Keeping the leases of a process's deliveries, and stopping those that should no longer run."""

import asyncio
import os
import socket
import uuid
from collections import defaultdict

from stepwell.runtime.backend import Backend, Tenant
from stepwell.runtime.worker.claim import Claim, Holder, renew
from stepwell.runtime.worker.delivery import Delivery

RENEWALS_A_LEASE = 4


class Leases:
    def __init__(self, backend: Backend, crash_limit: int) -> None:
        self._backend = backend
        name = f"{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:6]}"
        channel = backend.fleet.keys.key("worker", name)
        self.holder = Holder(name, channel, backend.settings.lease_seconds, crash_limit)
        self._deliveries: dict[str, Delivery] = {}
        self._is_draining = False

    async def deliver(self, delivery: Delivery) -> None:
        self._deliveries[delivery.claim.token] = delivery
        if self._is_draining:
            delivery.drain()
        try:
            await delivery.run()
        finally:
            del self._deliveries[delivery.claim.token]

    def drain(self) -> None:
        self._is_draining = True
        for delivery in self._deliveries.values():
            delivery.drain()

    def stop(self) -> None:
        for delivery in self._deliveries.values():
            delivery.stop()

    async def keep(self) -> None:
        with self._backend.signals.listening(self.holder.channel, self._on_cancel):
            while True:
                await asyncio.sleep(self.holder.lease / RENEWALS_A_LEASE)
                await self._renew()

    async def _renew(self) -> None:
        by_tenant: defaultdict[Tenant, list[Claim]] = defaultdict(list)
        for delivery in self._deliveries.values():
            by_tenant[delivery.claim.tenant].append(delivery.claim)
        renewals = (
            renew(tenant, claims, self.holder.lease) for tenant, claims in by_tenant.items()
        )
        for tokens in await asyncio.gather(*renewals):
            for token in tokens:
                self._stop(token)

    def _on_cancel(self, token: bytes | None) -> None:
        if token:
            self._stop(token.decode())

    def _stop(self, token: str) -> None:
        if delivery := self._deliveries.get(token):
            delivery.stop()
