"""What no tenant owns: which workers are live, which tenants they serve, and the model's pace."""

import asyncio
from datetime import datetime
from typing import Any

from stepwell.db.database import Database
from stepwell.db.keys import Keyspace, decode, encode
from stepwell.runtime.records import Record
from stepwell.runtime.scripts import script

_TENANTS_AT_ONCE = 16


class LiveWorker(Record):
    name: str
    queues: list[str]
    concurrency: int
    runs: int
    started_at: datetime


class Backlog(Record):
    """A queue's runs that only lack a worker: not those delayed, or behind another on a thread."""

    queue: str
    depth: int = 0
    oldest_seconds: float = 0


class Fleet:
    def __init__(self, database: Database, prefix: str) -> None:
        self._database, self._prefix = database, prefix
        self.keys = Keyspace.of_deployment(prefix)

    async def workers(self) -> list[LiveWorker]:
        found = await self._database.call(script("read_workers"), self.keys)
        return [LiveWorker.model_validate_json(details) for details in found]

    async def serves(self, queue: str) -> bool:
        return any(queue in worker.queues for worker in await self.workers())

    async def backlog(self, tenant: str | None = None) -> list[Backlog]:
        """Of one tenant or of all, by queue. A queue with no ready run is left out."""
        found: dict[bytes, tuple[int, int]] = {}
        for reply in await self.read_each_tenant("read_backlog", tenant):
            for queue, depth, age in reply:
                total, oldest = found.get(queue, (0, 0))
                found[queue] = total + depth, max(oldest, age)
        return [
            Backlog(queue=queue.decode(), depth=depth, oldest_seconds=age / 1000)
            for queue, (depth, age) in sorted(found.items())
        ]

    async def read_each_tenant(self, name: str, only: str | None = None) -> list[Any]:
        """A script's replies. A few go at a time, which leaves connections for leases."""
        tenants = await self.tenants() if only is None else [only]
        spaces = [Keyspace.of_tenant(self._prefix, tenant) for tenant in tenants]
        replies = []
        for at in range(0, len(spaces), _TENANTS_AT_ONCE):
            some = spaces[at : at + _TENANTS_AT_ONCE]
            replies += await asyncio.gather(*(self._database.call(script(name), s) for s in some))
        return replies

    async def announce(self, worker: LiveWorker, lease: float) -> None:
        await self._heartbeat(worker.name, worker.model_dump_json(), lease)

    async def withdraw(self, name: str) -> None:
        await self._heartbeat(name, "", 0)

    async def tenants(self) -> list[str]:
        names = await self._database.execute("SMEMBERS", self.keys.key("tenants"))
        return [decode(name.decode()) for name in names]

    async def add_tenant(self, name: str) -> None:
        """Before anything is stored for it, so that the reconciler never overlooks a run."""
        await self._database.execute("SADD", self.keys.key("tenants"), encode(name))

    async def book_model_call(self, model: str, per_second: float) -> float:
        """Take the next free turn, and give the seconds until then."""
        interval = round(1e6 / per_second)
        wait: int = await self._database.call(
            script("throttle"), self.keys, encode(model), interval
        )
        return wait / 1e6

    async def _heartbeat(self, name: str, details: str, lease: float) -> None:
        await self._database.call(script("heartbeat"), self.keys, name, details, int(lease * 1000))
