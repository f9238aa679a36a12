"""Threads that are made before their first run, and the metadata and lifetime of any thread."""

import json
import math
import uuid
from collections.abc import Mapping
from typing import Any

from stepwell.db.keys import encode
from stepwell.runtime.arguments import checked_name
from stepwell.runtime.backend import Tenant
from stepwell.runtime.langgraph_api.metadata import checked_metadata
from stepwell.runtime.runs.threads import no_such_thread


async def create(
    tenant: Tenant,
    thread_id: str,
    user: str | None,
    metadata: Mapping[str, Any] | None = None,
    ttl: float | None = None,
) -> bool:
    """False if the id is taken, by anyone. The thread goes `ttl` seconds after its last use."""
    checked_name(thread_id, "thread")
    await tenant.backend.fleet.add_tenant(tenant.name)
    return await _write(tenant, thread_id, user, "new", metadata, ttl)


async def update(
    tenant: Tenant,
    thread_id: str,
    user: str | None,
    metadata: Mapping[str, Any],
    ttl: float | None = None,
) -> None:
    """Merge these keys into the metadata of a thread that is `user`'s."""
    key = tenant.keys.key("thread", thread_id)
    while True:
        owner, seen, packed = await tenant.backend.database.execute(
            "HMGET", key, "user", "token", "metadata"
        )
        if owner != encode(user or "").encode():
            raise no_such_thread(tenant, thread_id)
        merged = (await tenant.payloads.get("", packed) if packed else {}) | dict(metadata)
        if await _write(tenant, thread_id, user, seen or "", merged, ttl):
            return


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


async def _write(
    tenant: Tenant,
    thread_id: str,
    user: str | None,
    seen: str | bytes,
    metadata: Mapping[str, Any] | None,
    ttl: float | None,
) -> bool:
    checked = checked_metadata(metadata)
    outcome, _ = await tenant.call(
        "write_thread",
        *(encode(thread_id), encode(user or ""), uuid.uuid4().hex, seen),
        tenant.payloads.pack(checked),
        " ".join(labels(tenant, checked).values()),
        retention(tenant),
        "" if ttl is None else math.ceil(ttl * 1000),
    )
    return outcome == "ok"
