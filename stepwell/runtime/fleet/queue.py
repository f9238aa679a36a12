"""Messages that wake a worker, handed out to the tenants in turn.

A wake-up names a tenant's line, and no run: `runtime/lua/line.lua` picks the run when a worker
takes one. So a wake-up that is lost, late or doubled does no harm, and changes no run's place.
"""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Annotated, NamedTuple, Self

from pydantic import PlainValidator

from stepwell.core.errors import UnavailableError
from stepwell.db.database import Partition
from stepwell.db.keys import decode, encode
from stepwell.db.scripts import script

_LONGEST_SILENCE_SECONDS = 1


class Wakeup(NamedTuple):
    """A message that tells a worker to take a run from a tenant's line."""

    tenant: str
    queue: str
    skill: str = ""
    """Set only for the line of the runs that wait for one of this skill's slots."""
    concurrency: int | None = None

    @classmethod
    def of(cls, tenant: str, line: str) -> Self:
        queue, *slots = line.split("/")
        return cls(tenant, queue, decode(slots[0]), int(slots[1])) if slots else cls(tenant, queue)

    @property
    def line(self) -> str:
        return f"{self.queue}/{encode(self.skill)}/{self.concurrency}" if self.skill else self.queue


Message = Annotated[Wakeup, PlainValidator(lambda text: Wakeup(*json.loads(text)))]
"""A wakeup in a script's reply."""


class _Sent(NamedTuple):
    wakeup: str
    total: int


class Queue(Partition):
    """The deployment's queues."""

    async def send(self, wakeups: Iterable[tuple[Wakeup, int]]) -> None:
        """Each comes with how many of it should wait in all, or with 0 for one more.

        It never fails: the reconciler sends again for a line that still has runs.
        """
        by_queue = defaultdict(list)
        for wakeup, total in wakeups:
            by_queue[wakeup.queue].append(_Sent(json.dumps(wakeup), total))
        for name, messages in by_queue.items():
            with suppress(UnavailableError):
                await self._send_messages(name, messages)

    @script
    async def _send_messages(self, queue: str, messages: Iterable[_Sent]) -> None: ...

    @script
    async def receive(self, queue: str, most: int, shares: int = 1) -> list[Message]:
        """One for each tenant in turn, and of all that wait no more than one of `shares`."""

    async def drop_old_messages(self, name: str) -> None:
        """Those of 0.1.0, which named runs. The reconciler wakes these runs anew."""
        key = self.keys.key("queue", name)
        await self.database.execute("UNLINK", key, f"{key}:received")

    @asynccontextmanager
    async def bell(self, name: str, lease: float) -> AsyncIterator[Callable[[], Awaitable[None]]]:
        """Gives a function that returns once it is worth calling `receive`, or else raises.

        A ring wakes one worker, which may die with it, so silence is not trusted for long.
        """
        key = self.keys.key("queue", name, "bell")
        silence = min(_LONGEST_SILENCE_SECONDS, lease / 4)

        async def ring() -> None:
            async with asyncio.timeout(silence + lease):
                await redis.blpop([key], silence)

        async with self.database.client(key) as redis:
            yield ring
