"""Messages that wake a worker.

Who holds a run is settled by the run's own lease and epoch, so a message that is lost, late or
doubled does no harm.
"""

import asyncio
import json
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Annotated, NamedTuple

from pydantic import PlainValidator

from stepwell.core.errors import UnavailableError
from stepwell.db.database import Partition
from stepwell.db.scripts import Duration, script

_LONGEST_SILENCE_SECONDS = 1


class Wakeup(NamedTuple):
    tenant: str
    run: str
    queue: str
    skill: str
    concurrency: int | None
    ticket: str = ""
    """Messages with one ticket are merged while they wait. Without one, each is sent."""


Message = Annotated[Wakeup, PlainValidator(lambda text: Wakeup(*json.loads(text)))]
"""A wakeup in a script's reply."""


class Queue(Partition):
    """The deployment's queues."""

    async def send(self, wakeups: Iterable[Wakeup]) -> None:
        """Never fails: the reconciler sends again for a run that is left without a message."""
        by_queue = defaultdict(list)
        for wakeup in wakeups:
            ticketed = wakeup if wakeup.ticket else wakeup._replace(ticket=uuid.uuid4().hex)
            by_queue[wakeup.queue].append(json.dumps(ticketed))
        for name, messages in by_queue.items():
            with suppress(UnavailableError):
                await self._send_messages(name, messages)

    @script
    async def _send_messages(self, queue: str, messages: Iterable[str]) -> None:
        """One that is waiting already keeps its place."""

    @script
    async def receive(self, queue: str, most: int, lease: Duration) -> list[Message]:
        """The oldest. One that is not acknowledged within `lease` is handed out again."""

    async def acknowledge(self, wakeup: Wakeup) -> None:
        key = self.keys.key("queue", wakeup.queue, "received")
        await self.database.execute("ZREM", key, json.dumps(wakeup))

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
