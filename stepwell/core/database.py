"""The connection to Redis."""

import asyncio
import math
import time
from collections.abc import Coroutine
from typing import Any, TypeVar
from urllib.parse import urlsplit

import structlog
from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from stepwell.core.errors import FencedError, InvalidInputError, UnavailableError
from stepwell.core.keys import Keyspace
from stepwell.core.loops import block_on, run_on
from stepwell.core.scripts import Script

log = structlog.get_logger()

T = TypeVar("T")
Argument = bytes | str | int | float

OUTAGE_ERRORS = (exceptions.ConnectionError, exceptions.TimeoutError, exceptions.ReadOnlyError)
_CONNECTIONS = 64
_REPLY_SECONDS = 30
_PROBE_SECONDS = 1


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


class Database:
    """Redis, usable from any thread or event loop. Replies are RESP2, with bytes undecoded.

    A command is sent again until Redis has been away for `patience` seconds. Its first reply may
    have been lost, so every script must be safe to run twice.
    """

    def __init__(self, url: str, *, patience: float) -> None:
        self.url = url
        self.loop = asyncio.get_running_loop()
        self.patience = patience
        self._is_away = False
        try:
            pool = BlockingConnectionPool.from_url(
                url,
                max_connections=_CONNECTIONS,
                timeout=None,
                protocol=2,
                socket_connect_timeout=2,
                # redis-py's own goes through `wait_for`, which in Python 3.11 loses cancellations.
                socket_timeout=None,
                retry=Retry(NoBackoff(), 0),
            )
        except ValueError as error:
            raise InvalidInputError(
                f"STEPWELL_REDIS_URL is not a Redis URL: {error}. Write it as redis://host:6379/0."
            ) from None
        self.redis = Redis.from_pool(pool)

    async def execute(self, *command: Argument) -> Any:
        return await run_on(self.loop, self._send(command))

    async def call(self, script: Script, keys: Keyspace, *arguments: Argument) -> Any:
        try:
            return await self.execute("EVALSHA", script.sha, 1, keys.base, *arguments)
        except exceptions.NoScriptError:
            return await self.execute("EVAL", script.source, 1, keys.base, *arguments)

    async def answers(self) -> bool:
        """For a probe, which cannot wait out an outage."""
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                await self.execute("PING")
        except (TimeoutError, UnavailableError, exceptions.ResponseError):
            return False
        return True

    def block(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` for a caller that cannot await."""
        return block_on(self.loop, work)

    async def aclose(self) -> None:
        await self.redis.aclose()

    async def _send(self, command: tuple[Argument, ...]) -> Any:
        deadline = None
        pause = 0.02
        while True:
            try:
                return await self._send_once(command)
            except exceptions.AuthenticationError as error:
                raise self._unavailable(f"refused the credentials ({error})") from None
            except OUTAGE_ERRORS as error:
                deadline = deadline or time.monotonic() + self.patience
                if time.monotonic() >= deadline:
                    raise self._unavailable(f"cannot be reached ({error})") from None
                if self.patience == math.inf and not self._is_away:
                    self._is_away = True
                    log.warning("waiting for Redis", url=without_credentials(self.url))
            except exceptions.OutOfMemoryError:
                raise UnavailableError(
                    "Redis is full, so nothing was written. Raise its maxmemory, lower "
                    "STEPWELL_RETENTION_DAYS or delete old threads, then try again."
                ) from None
            except exceptions.ResponseError as error:
                if str(error).startswith("FENCED"):
                    raise FencedError("This worker no longer holds the run.") from None
                raise
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.5)

    async def _send_once(self, command: tuple[Argument, ...]) -> Any:
        try:
            async with asyncio.timeout(_REPLY_SECONDS):
                reply = await self.redis.execute_command(*command)  # type: ignore[no-untyped-call]
        except TimeoutError:
            raise exceptions.TimeoutError(f"no reply in {_REPLY_SECONDS} s") from None
        if self._is_away:
            self._is_away = False
            log.info("Redis is back")
        return reply

    def _unavailable(self, cause: str) -> UnavailableError:
        return UnavailableError(
            f"Redis at {without_credentials(self.url)} {cause}. "
            "Check that it runs and that STEPWELL_REDIS_URL is right; `stepwell doctor` tests it."
        )
