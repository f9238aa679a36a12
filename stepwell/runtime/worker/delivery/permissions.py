"""What a run may read. Time passes between a request and its run, so the worker checks too."""

from collections.abc import Collection, Iterable

from stepwell.core.errors import GrantError
from stepwell.runtime.access import readers
from stepwell.runtime.access.api_keys import KeyTable
from stepwell.runtime.worker.delivery.lease import Lease


class Permissions:
    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._noted: set[frozenset[str]] = set()

    async def check(self, groups: Collection[str]) -> None:
        """For a run that an API key submitted. A program that connects to Redis is trusted."""
        lease, digest = self._lease, self._lease.record.api_key
        if not (key := digest and await KeyTable(lease.tenant.backend).get(digest)):
            return
        try:
            # Whoever retries a run has its groups.
            if groups and key.revoked_at and lease.record.retries == 0:
                raise GrantError(
                    f"The API key {key.id}, which gave the run its groups, was revoked before the "
                    "run began.",
                    "If it should go ahead, retry it.",
                )
            if key.role != "admin":
                await readers.check(lease.tenant, lease.thread, groups)
        except GrantError:
            if not await self._has_begun():
                raise

    async def restrict(self, choices: Iterable[Collection[str]]) -> None:
        lease = self._lease
        if new := set(map(frozenset, choices)) - self._noted:
            await readers.restrict(lease.tenant, lease.run, new, lease.fence)
            self._noted |= new

    async def _has_begun(self) -> bool:
        tenant = self._lease.tenant
        steps = tenant.keys.key("run", self._lease.run, "steps")
        return bool(await tenant.backend.database.execute("EXISTS", steps))
