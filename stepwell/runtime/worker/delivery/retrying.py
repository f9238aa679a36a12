"""Making a write again that Redis refused. `Database` itself waits only for an outage to end."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import structlog
from redis.exceptions import RedisError

from stepwell.core.errors import UnavailableError, describe

log = structlog.get_logger()

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 1


async def retrying(write: Callable[[], Awaitable[None]], what: str, seconds: float) -> None:
    """Raises `UnavailableError`, with Redis's own reason, once it has been refused that long."""
    give_up, pause = time.monotonic() + seconds, _FIRST_PAUSE_SECONDS
    while True:
        try:
            return await write()
        except (RedisError, UnavailableError) as error:
            if time.monotonic() >= give_up:
                raise UnavailableError(
                    f"The run's {what} could not be stored, through no fault of its steps "
                    f"({describe(error)}).",
                    "Check Redis with `stepwell doctor`, then retry the run.",
                ) from None
            if pause == _FIRST_PAUSE_SECONDS:
                log.warning(f"storing the run's {what} failed", error=describe(error))
        await asyncio.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
