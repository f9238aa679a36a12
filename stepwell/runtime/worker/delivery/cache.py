"""The results of cached steps in Redis. Each belongs to the run that made it, and goes with it."""

import math
from contextlib import suppress

from stepwell.core.errors import UnavailableError
from stepwell.runtime.worker.delivery.lease import Lease


class RedisCache:
    def __init__(self, lease: Lease) -> None:
        self._lease, self._tenant = lease, lease.tenant

    async def get(self, key: str) -> tuple[str, bytes] | None:
        name = self._tenant.keys.key("cache", self._name(key))
        if stored := await self._tenant.backend.database.execute("GET", name):
            kind, _, data = stored.partition(b" ")
            return kind.decode(), data
        return None

    async def put(self, key: str, value: tuple[str, bytes], seconds: float | None) -> None:
        kind, data = value
        lifetime = "" if seconds is None else max(1, math.ceil(seconds * 1000))
        with suppress(UnavailableError):  # A full Redis keeps its room for the run itself.
            await self._lease.write(
                "cache_step", self._name(key), f"{kind} ".encode() + data, lifetime
            )

    def _name(self, key: str) -> str:
        return self._tenant.backend.cipher.digest(key.encode()).hex()
