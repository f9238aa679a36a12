"""Threads that are made before their first run, and the metadata and lifetime of any thread."""

import json
import math
import uuid
from collections.abc import Mapping
from typing import Any

from stepwell.core.arguments import checked_name
from stepwell.core.json.metadata import checked_metadata
from stepwell.db.keys import encode
from stepwell.db.scripts import Name, Verbatim, script
from stepwell.runtime.backend import Tenant
from stepwell.runtime.runs.threads import no_such_thread


class ThreadRecords:
    """Writes a tenant's threads, apart from their state."""

    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant

    async def create(
        self,
        thread_id: str,
        user: str | None,
        metadata: Mapping[str, Any] | None = None,
        ttl: float | None = None,
    ) -> bool:
        """False if the id is taken, by anyone. The thread goes `ttl` seconds after its last use."""
        checked_name(thread_id, "thread")
        await self._tenant.backend.fleet.add_tenant(self._tenant.name)
        return await self._write(thread_id, user, "new", metadata, ttl)

    async def update(
        self,
        thread_id: str,
        user: str | None,
        metadata: Mapping[str, Any],
        ttl: float | None = None,
    ) -> None:
        """Merge these keys into the metadata of a thread that is `user`'s."""
        key = self._tenant.keys.key("thread", thread_id)
        while True:
            owner, seen, packed = await self._tenant.backend.database.execute(
                "HMGET", key, "user", "token", "metadata"
            )
            if owner != encode(user or "").encode():
                raise no_such_thread(self._tenant, thread_id)
            merged = (await self._tenant.payloads.get("", packed) if packed else {}) | dict(
                metadata
            )
            if await self._write(thread_id, user, (seen or b"").decode(), merged, ttl):
                return

    async def _write(
        self,
        thread_id: str,
        user: str | None,
        seen: str,
        metadata: Mapping[str, Any] | None,
        ttl: float | None,
    ) -> bool:
        checked = checked_metadata(metadata)
        return await _write_thread(
            self._tenant,
            thread_id,
            user or "",
            token=uuid.uuid4().hex,
            seen=seen,
            metadata=self._tenant.payloads.pack(checked),
            labels=" ".join(labels(self._tenant, checked).values()),
            lifetime=retention(self._tenant),
            ttl=None if ttl is None else math.ceil(ttl * 1000),
        )


def labels(tenant: Tenant, metadata: Mapping[str, Any]) -> dict[str, str]:
    """A digest of each key with a single value, by which Redis can search what it cannot read."""
    pairs = {
        key: [key, int(value) if isinstance(value, float) and value.is_integer() else value]
        for key, value in metadata.items()
        if not isinstance(value, dict | list)
    }
    digest = tenant.backend.cipher.digest
    return {key: digest(json.dumps(pair).encode()).hex() for key, pair in pairs.items()}


def retention(tenant: Tenant) -> int:
    """In milliseconds."""
    return math.ceil(tenant.backend.settings.retention_days * 86_400_000)


@script
async def _write_thread(
    tenant: Tenant,
    thread: Name,
    user: Name,
    token: str,
    seen: str,
    metadata: bytes,
    labels: str,
    lifetime: Verbatim[int],
    ttl: Verbatim[int] | None,
) -> bool:
    """`seen` is the token of the write that the caller read, or 'new' to create the thread."""
