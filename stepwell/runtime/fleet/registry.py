"""What no tenant owns: which workers are live, which tenants they serve, and the model's pace."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import NamedTuple, TypeVar

from pydantic import Json

from stepwell.db.database import Database, Partition
from stepwell.db.keys import Keyspace, decode, encode
from stepwell.db.scripts import Duration, Hash, Name, script
from stepwell.runtime.records import Record

T = TypeVar("T")

_TENANTS_AT_ONCE = 16


class LiveWorker(Record):
    name: str
    queues: list[str]
    concurrency: int
    runs: int
    started_at: datetime


class Backlog(Record):
    """A queue's runs that only lack a worker: no delay, thread or user's limit holds them."""

    queue: str
    depth: int = 0
    oldest_seconds: float = 0


class Running(NamedTuple):
    """The runs whose status is `running`."""

    leased: int
    """How many of them a worker has."""
    stranded: list[str]
    """The ids of those whose lease has ended, and that no worker has taken over."""


class Totals(NamedTuple):
    """What a tenant's runs have come to."""

    counts: Hash[int]
    """By '<outcome> <skill>'."""
    unfinished: list[tuple[str, int]]
    overdue: int
    """By how many milliseconds the earliest lease, delay, deadline, schedule or webhook is."""
    archive_lag: int
    """The same for the earliest run or thread that is due to be archived."""


class Fleet(Partition):
    def __init__(self, database: Database, prefix: str) -> None:
        super().__init__(database, Keyspace.of_deployment(prefix))
        self._prefix = prefix

    @script
    async def workers(self) -> list[Json[LiveWorker]]: ...

    async def serves(self, queue: str) -> bool:
        return any(queue in worker.queues for worker in await self.workers())

    async def backlog(self, tenant: str | None = None) -> list[Backlog]:
        """Of one tenant or of all, by queue. A queue with no ready run is left out."""
        found: dict[str, tuple[int, int]] = {}
        for reply in await self.read_each_tenant(_read_backlog, tenant):
            for queue, depth, age in reply:
                total, oldest = found.get(queue, (0, 0))
                found[queue] = total + depth, max(oldest, age)
        return [
            Backlog(queue=queue, depth=depth, oldest_seconds=age / 1000)
            for queue, (depth, age) in sorted(found.items())
        ]

    async def running(self, tenant: str | None = None) -> Running:
        """Of one tenant or of all."""
        found = await self.read_each_tenant(_read_running, tenant)
        return Running(sum(it.leased for it in found), [id for it in found for id in it.stranded])

    async def read_each_tenant(
        self, read: Callable[[Partition], Awaitable[T]], only: str | None = None
    ) -> list[T]:
        """A script's replies. A few go at a time, which leaves connections for leases."""
        tenants = await self.tenants() if only is None else [only]
        spaces = [Keyspace.of_tenant(self._prefix, tenant) for tenant in tenants]
        replies: list[T] = []
        for at in range(0, len(spaces), _TENANTS_AT_ONCE):
            some = spaces[at : at + _TENANTS_AT_ONCE]
            replies += await asyncio.gather(*(read(Partition(self.database, it)) for it in some))
        return replies

    @script
    async def heartbeat(self, name: str, details: str, lease: Duration) -> None:
        """List a worker for one lease, or with no details take it off the list."""

    async def tenants(self) -> list[str]:
        names = await self.database.execute("SMEMBERS", self.keys.key("tenants"))
        return [decode(name.decode()) for name in names]

    async def add_tenant(self, name: str) -> None:
        """Before anything is stored for it, so that the reconciler never overlooks a run."""
        await self.database.execute("SADD", self.keys.key("tenants"), encode(name))

    @script
    async def agree_on_mark(self, offer: str | None) -> str | None:
        """The name of the mark that the deployment's blob store has. The first offer becomes it."""

    async def book_model_call(self, model: str, per_second: float) -> float:
        """Take the next free turn, and give the seconds until then."""
        return await self._throttle(model, round(1e6 / per_second)) / 1e6

    @script
    async def _throttle(self, model: Name, interval: int) -> int:
        """The same, in microseconds."""


@script
async def _read_backlog(tenant: Partition) -> list[tuple[str, int, int]]:
    """For each queue with ready runs: its name, their number, and the oldest's milliseconds."""


@script
async def _read_running(tenant: Partition) -> Running: ...


@script
async def read_totals(tenant: Partition) -> Totals: ...
