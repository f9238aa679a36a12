"""The results of cached steps in Redis. Each belongs to the run that made it, and goes with it."""

import math
from contextlib import suppress

from stepwell.core.errors import UnavailableError
from stepwell.db.scripts import Verbatim, script
from stepwell.runtime.backend import Tenant
from stepwell.runtime.fence import Fence
from stepwell.runtime.worker.delivery.lease import Lease


class RedisCache:
    def __init__(self, lease: Lease) -> None:
        self._lease, self._tenant = lease, lease.tenant
        self._names: dict[str, str] = {}

    async def get(self, key: str) -> tuple[str, bytes] | None:
        """A key need not cover all that a step is given, so the thread's readers count too."""
        tenant, execute = self._tenant, self._tenant.backend.database.execute
        readers = await execute("HGET", tenant.keys.key("thread", self._lease.thread), "readers")
        parts = [key.encode(), *sorted((readers or b"").split())]
        name = self._names[key] = tenant.backend.cipher.digest(b" ".join(parts)).hex()
        if stored := await execute("GET", tenant.keys.key("cache", name)):
            kind, _, data = stored.partition(b" ")
            return kind.decode(), data
        return None

    async def put(self, key: str, value: tuple[str, bytes], seconds: float | None) -> None:
        """After `get`, under the readers of that time. The step's own lookups are made again."""
        kind, data = value
        lifetime = None if seconds is None else max(1, math.ceil(seconds * 1000))
        with suppress(UnavailableError):  # A full Redis keeps its room for the run itself.
            stored = f"{kind} ".encode() + data
            await _cache_step(self._tenant, self._lease.fence, self._names[key], stored, lifetime)


@script
async def _cache_step(
    tenant: Tenant, fence: Fence, name: str, value: bytes, lifetime: Verbatim[int] | None
) -> None: ...
