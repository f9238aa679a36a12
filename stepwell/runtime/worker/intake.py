"""Receiving one queue's messages, no faster than a worker has room for their runs."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

from redis.exceptions import RedisError

from stepwell.runtime.backend import Backend
from stepwell.runtime.fleet.queue import Wakeup

_RECONNECT_SECONDS = 0.1


async def take_in(
    backend: Backend,
    name: str,
    free_slots: Callable[[], Awaitable[int]],
    admit: Callable[[Wakeup], Awaitable[None]],
) -> NoReturn:
    """`free_slots` waits until there is some, so that a full worker hoards no run."""
    queue, lease = backend.queue, backend.settings.lease_seconds
    while True:
        # Only the bell's own connection raises these. `receive` waits an outage out.
        with suppress(RedisError, OSError):
            async with queue.bell(name, lease) as ring:
                while True:
                    most = await free_slots()
                    wakeups = await queue.receive(name, most, lease)
                    await asyncio.gather(*map(admit, wakeups))
                    if len(wakeups) < most:
                        await ring()
        await asyncio.sleep(_RECONNECT_SECONDS)
