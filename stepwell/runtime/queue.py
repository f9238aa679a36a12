"""The queue, on pydocket.

A message only wakes a worker. Who holds a run is settled by the run's own lease and epoch, so a
message that is lost, late or doubled does no harm.
"""

from __future__ import annotations

import asyncio
import logging
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple

import structlog
from redis.exceptions import RedisError

from stepwell.core import tracing

if TYPE_CHECKING:
    from docket import Docket, Worker

log = structlog.get_logger()

# In a user's program it would print once a second that Redis is away.
logging.getLogger("docket.strikelist").setLevel(logging.ERROR)

_TASK = "wake"
_SEND_SECONDS = 10
_SEND_TRIES = 2


class Wakeup(NamedTuple):
    tenant: str
    run: str
    queue: str
    skill: str
    concurrency: int | None
    ticket: str = ""
    """Messages with one ticket are merged while they wait. Without one, each is sent."""


class Queue:
    def __init__(self, url: str, prefix: str) -> None:
        self._url, self._prefix = url, prefix
        self._dockets: dict[str, Docket] = {}
        self._opening = asyncio.Lock()
        self._stack = AsyncExitStack()
        self._consumers: dict[Worker, Callable[[], int]] = {}

    async def send(self, wakeups: Iterable[Wakeup]) -> None:
        """Never fails: the reconciler sends again for a run that is left without a message."""
        by_queue = defaultdict(list)
        for wakeup in wakeups:
            by_queue[wakeup.queue].append(wakeup)
        for name, batch in by_queue.items():
            # After a restart of Redis, the first try only finds its connection closed.
            for _ in range(_SEND_TRIES):
                if await self._try_sending(name, batch):
                    break

    async def consume(
        self,
        name: str,
        handle: Callable[[Wakeup], Awaitable[None]],
        *,
        room: Callable[[], int],
        lease: float,
    ) -> None:
        """Handle messages until cancelled, `room()` at a time. Call `resize` when that changes."""
        from docket import Worker

        async def wake(*fields: object) -> None:
            await handle(Wakeup._make(fields))

        docket = await self._docket(name)
        docket.register(wake, names=[_TASK])
        async with Worker(
            docket,
            name=uuid.uuid4().hex,
            redelivery_timeout=timedelta(seconds=lease),
            reconnection_delay=timedelta(seconds=0.2),
            scheduling_resolution=timedelta(hours=1),  # No message is ever scheduled for later.
            schedule_automatic_tasks=False,
        ) as worker:
            self._consumers[worker] = room
            try:
                self.resize()
                with tracing.unsampled():
                    await worker.run_forever()
            finally:
                del self._consumers[worker]

    def resize(self) -> None:
        for worker, room in self._consumers.items():
            worker.concurrency = max(room(), 1)  # pydocket cannot wait with none.

    async def aclose(self) -> None:
        await self._stack.aclose()

    async def _try_sending(self, name: str, wakeups: list[Wakeup]) -> bool:
        docket = await self._docket(name)
        calls = [docket.call(_TASK, key=_key(wakeup))(*wakeup) for wakeup in wakeups]
        try:
            async with asyncio.timeout(_SEND_SECONDS):
                with tracing.unsampled():
                    await docket.add_many(calls)
        except (RedisError, OSError) as error:
            log.debug("message not sent", queue=name, error=str(error))
            return False
        return True

    async def _docket(self, name: str) -> Docket:
        async with self._opening:
            if name not in self._dockets:
                from docket import Docket

                docket = Docket(
                    f"{self._prefix}:queue:{name}", self._url, execution_ttl=timedelta()
                )
                docket.register(_send_only, names=[_TASK])
                self._dockets[name] = await self._stack.enter_async_context(docket)
            return self._dockets[name]


async def _send_only(*fields: object) -> None:
    """pydocket sends only a task that it knows. `consume` puts the real one in its place."""


def _key(wakeup: Wakeup) -> str:
    return f"{wakeup.run}:{wakeup.ticket or uuid.uuid4().hex}"
