"""What one process holds of a deployment: its connections, and what is built on them."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from redis.exceptions import ResponseError

from stepwell.blobs.changes import Change
from stepwell.blobs.marked import MarkedStorage
from stepwell.blobs.store import Blobs, BlobStore
from stepwell.config.settings import Settings
from stepwell.core.errors import ConflictError
from stepwell.core.loops import run_on
from stepwell.db.database import Database, Partition
from stepwell.db.keys import Keyspace
from stepwell.db.safety import Requirements
from stepwell.db.scripts import Argument, Script
from stepwell.embedded.redis.server import redis_service
from stepwell.memory.connection import MemoryConnection
from stepwell.runtime.archive.restoring import Restorer
from stepwell.runtime.checkpoints.recent import Recent
from stepwell.runtime.fleet.notifications import Notifications
from stepwell.runtime.fleet.queue import Queue, Wakeup
from stepwell.runtime.fleet.registry import Fleet
from stepwell.runtime.live_skills import LiveSkills
from stepwell.runtime.payloads import Payloads
from stepwell.runtime.serialization.encryption import Cipher
from stepwell.skills.library.store import Library


class Backend:
    def __init__(self, settings: Settings, database: Database, memory: MemoryConnection) -> None:
        self.settings = settings
        self.database = database
        self.memory = memory
        self.cipher = Cipher(settings.encryption_key)
        self.library = Library(database, settings.prefix)
        self.fleet = Fleet(database, settings.prefix)
        self.queue = Queue(database, self.fleet.keys)
        self.notifications = Notifications(database)
        self.recent = Recent()
        self.file_logs: dict[str, Sequence[Change]] = {}
        """Those of the threads that were read last."""
        self._blob_store: BlobStore | None = None
        self.restorer = Restorer(database, self.blobs)
        database.restore = self.restorer.restore

    @cached_property
    def live_skills(self) -> LiveSkills:
        return LiveSkills(self.library, self.memory, self.settings.route_threshold)

    def require_blob_store(self) -> BlobStore:
        if self._blob_store is None:
            store = BlobStore.of(self.settings)
            marked = MarkedStorage(store.storage, self._agree_on_mark)
            self._blob_store = replace(store, storage=marked)
        return self._blob_store

    def _agree_on_mark(self, offer: str | None) -> str | None:
        return self.database.block(self.fleet.agree_on_mark(offer))

    def blobs(self, namespace: str) -> Blobs:
        """They wait out an outage for as long as this process waits for Redis."""
        return Blobs(self.require_blob_store(), namespace, self.database.patience)

    def wait_out_outages(self) -> None:
        """For a worker, which has runs to finish and nobody to tell."""
        self.database.patience = self.memory.patience = math.inf


@asynccontextmanager
async def open_backend(settings: Settings) -> AsyncIterator[Backend]:
    """Without a Redis URL this starts the embedded one, or attaches to it."""
    async with AsyncExitStack() as stack:
        url = settings.redis_url
        requirements = Requirements.of(settings) if url else None
        if url is None:
            local = redis_service(settings)
            stack.callback(local.detach)
            url = f"unix://{await asyncio.to_thread(local.attach)}"
        database = Database(url, patience=settings.outage_seconds, requirements=requirements)
        stack.push_async_callback(database.aclose)
        await database.check()
        memory = MemoryConnection(settings, patience=settings.outage_seconds)
        stack.push_async_callback(memory.aclose)
        backend = Backend(settings, database, memory)
        stack.push_async_callback(backend.notifications.aclose)
        stack.push_async_callback(backend.restorer.aclose)
        yield backend


def in_plain_words(script_error: str) -> str:
    if not script_error.startswith("RUNFORMAT"):
        return script_error
    return (
        f"A run is stored in format {script_error.split()[1]}, which a newer Stepwell wrote. "
        "Upgrade this one."
    )


class RefusalError(Exception):
    """A script's `refuse(reason, detail)`. Its caller puts it in a user's words."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail


@dataclass(frozen=True)
class Tenant:
    """One tenant's runs and threads."""

    backend: Backend
    name: str
    api_key: str | None = None
    """The digest of the key that a request came with. The runs that it submits record it."""
    auth_user: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)
    """The fields that its user was authenticated with. That user's runs record them."""

    @cached_property
    def keys(self) -> Keyspace:
        return Keyspace.of_tenant(self.backend.settings.prefix, self.name)

    @property
    def retention(self) -> int:
        """How long ended runs and threads without state are kept, in milliseconds."""
        return math.ceil(self.backend.settings.retention_days * 86_400_000)

    @cached_property
    def partition(self) -> Partition:
        return Partition(self.backend.database, self.keys)

    @cached_property
    def payloads(self) -> Payloads:
        backend = self.backend
        return Payloads(backend.database, self.keys, backend.cipher, backend.recent, backend.blobs)

    def execute(self, *command: Argument) -> Awaitable[Any]:
        return self.backend.database.execute(*command)

    async def has(self, *key: str) -> bool:
        """Whether it has the key with these parts."""
        return bool(await self.execute("EXISTS", self.keys.key(*key)))

    async def call(self, script: Script, /, *arguments: Argument) -> Any:
        """Send a script that uses `lua/run.lua`, and wake a worker for each run it made ready."""
        try:
            outcome, ready, *result = await self.partition.call(script, *arguments)
        except ResponseError as error:
            if not str(error).startswith("RUNFORMAT"):
                raise
            raise ConflictError(in_plain_words(str(error))) from None
        if ready:
            wakeups = [(Wakeup.of(self.name, line.decode()), total) for line, total in ready]
            await run_on(self.backend.database.loop, self.backend.queue.send(wakeups))
        if outcome != b"ok":
            raise RefusalError(outcome.decode(), *map(bytes.decode, filter(None, result)))
        return result[0] if result else None


class PerTenant:
    """The base of a class that reads or changes one kind of a tenant's data."""

    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant
