"""The parts of a worker's `Host` that act under the lease, besides the journal and the logs."""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Coroutine, Iterable
from contextlib import suppress
from typing import Any

from stepwell.core.errors import FencedError, GrantError, UnavailableError
from stepwell.core.loops import run_on
from stepwell.db.scripts import Duration, Verbatim, script
from stepwell.runtime.access import readers
from stepwell.runtime.access.api_keys import KeyTable
from stepwell.runtime.backend import Tenant
from stepwell.runtime.fence import Fence
from stepwell.runtime.worker.delivery.lease import Lease

Write = Callable[[], Coroutine[Any, Any, Any]]


class Permissions:
    """What a run may read. Time passes between a request and its run, so the worker checks too."""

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
            has_begun = await lease.tenant.has("run", lease.run, "steps")
            if not has_begun:
                raise

    async def restrict(self, choices: Iterable[Collection[str]]) -> None:
        lease = self._lease
        if new := set(map(frozenset, choices)) - self._noted:
            await readers.restrict(lease.tenant, lease.run, new, lease.fence)
            self._noted |= new


class MemoryLease:
    """Keeps the run while the memory service may accept a write. Steps use it from any thread."""

    def __init__(self, lease: Lease) -> None:
        self._lease, backend = lease, lease.tenant.backend
        self._loop = backend.database.loop
        self.seconds = backend.settings.lease_seconds
        # Each write that has no answer yet, and when it can no longer be accepted.
        self._unanswered: dict[asyncio.Task[Any], float] = {}
        self._is_closed = False

    async def cover(self, seconds: float, write: Write) -> Any:
        return await run_on(self._loop, self._cover(seconds, write))

    async def close(self) -> None:
        """Before the run is released: a cancelled step's write may still be on its way."""
        self._is_closed = True
        if writes := dict(self._unanswered):
            await asyncio.wait(writes, timeout=max(writes.values()) - time.monotonic())
        if self._unanswered:
            await asyncio.sleep(max(self._unanswered.values()) - time.monotonic())
        for task in writes:
            task.cancel()

    async def _cover(self, seconds: float, write: Write) -> Any:
        end = time.monotonic() + seconds
        await _extend_lease(self._lease.tenant, self._lease.fence, seconds)
        if self._is_closed:
            raise FencedError("This worker no longer holds the run.")
        task = asyncio.create_task(write())
        self._unanswered[task] = end
        task.add_done_callback(self._note_answer)
        return await asyncio.shield(task)

    def _note_answer(self, task: asyncio.Task[Any]) -> None:
        if not (task.cancelled() or isinstance(task.exception(), UnavailableError)):
            del self._unanswered[task]


@script
async def _extend_lease(tenant: Tenant, fence: Fence, lease: Duration) -> None:
    """Keep other workers from taking the run for this long."""


class RedisCache:
    """The results of cached steps. Each belongs to the run that made it, and goes with it."""

    def __init__(self, lease: Lease) -> None:
        self._lease, self._tenant = lease, lease.tenant
        self._names: dict[str, str] = {}

    async def get(self, key: str) -> tuple[str, bytes] | None:
        """A key need not cover all that a step is given, so the thread's readers count too."""
        tenant, execute = self._tenant, self._tenant.execute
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
