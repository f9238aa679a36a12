"""The connection to Redis."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar

import structlog
from redis import exceptions
from redis.asyncio import Redis

from stepwell.core.errors import FencedError, UnavailableError
from stepwell.core.keys import Keyspace
from stepwell.core.loops import block_on, run_on, running_loop
from stepwell.core.scripts import Script
from stepwell.core.wire.address import Address, Server, without_credentials
from stepwell.core.wire.pipeline import Argument as Argument
from stepwell.core.wire.pipeline import Pipeline
from stepwell.core.wire.topology import Topology

log = structlog.get_logger()

T = TypeVar("T")

# ASK is waited out too: while a slot is being moved, a script would find half of its keys.
_OUTAGES = (
    *(exceptions.ConnectionError, exceptions.TimeoutError, exceptions.ReadOnlyError),
    *(exceptions.AskError, exceptions.TryAgainError, exceptions.ClusterDownError),
)
_PASSING_REFUSALS = ("NOREPLICAS", "UNBLOCKED", "WAIT cannot be used with replica")
_PROBE_SECONDS = 1


class Database:
    """Redis, usable from any thread or event loop. Replies are RESP2, with bytes undecoded.

    A command is sent again until Redis has been away for `patience` seconds. Its first reply may
    have been lost, so every script must be safe to run twice.
    """

    def __init__(self, url: str, *, patience: float, replicas: int = 0) -> None:
        self.url = url
        self.loop = asyncio.get_running_loop()
        self.patience = patience
        self._address = Address.of(url)
        self._topology = Topology(self._address)
        self._replicas = replicas
        self._parsers = self._address.client(self._address.seeds[0]).response_callbacks
        self._pipelines: dict[object, dict[Server, Pipeline]] = {self.loop: {}}
        self._is_away = False

    async def execute(self, *command: Argument) -> Any:
        keys = (part for part in command[1:4] if isinstance(part, str) and ":{" in part)
        reply = await self._execute(command, next(keys, None))
        parse = self._parsers.get(str(command[0]))
        return parse(reply) if parse else reply

    async def call(self, script: Script, keys: Keyspace, *arguments: Argument) -> Any:
        base = keys.base
        try:
            return await self._execute(("EVALSHA", script.sha, 1, base, *arguments), base)
        except exceptions.NoScriptError:
            return await self._execute(("EVAL", script.source, 1, base, *arguments), base)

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

    @asynccontextmanager
    async def client(self, key: str | None = None) -> AsyncIterator[Redis]:
        """redis-py's client of the server that has `key`, for commands that hold a connection."""
        try:
            async with self._address.client(await self._topology.server_for(key)) as client:
                yield client
        except Exception:
            self._topology.forget()
            raise

    @asynccontextmanager
    async def connected_here(self) -> AsyncIterator[None]:
        """Give the running loop connections of its own, which spares each call two hand-overs."""
        loop = asyncio.get_running_loop()
        self._pipelines[loop] = {}
        try:
            yield
        finally:
            await _close(self._pipelines.pop(loop))

    async def aclose(self) -> None:
        await _close(self._pipelines[self.loop])

    async def _execute(self, command: tuple[Argument, ...], key: str | None) -> Any:
        pipelines = self._pipelines.get(running_loop())
        if pipelines is None:
            return await run_on(self.loop, self._execute(command, key))
        deadline, pause = None, 0.0
        while True:
            try:
                server = await self._topology.server_for(key)
                pipeline = pipelines.get(server) or pipelines.setdefault(server, self._open(server))
                reply = await pipeline.send(command, key)
            except exceptions.RedisError as error:
                self._raise_unless_outage(error)
                self._topology.forget()
                # A connection may have died while idle, so the first failure proves nothing.
                if deadline is not None:
                    self._note_outage(error, deadline)
                deadline = deadline or time.monotonic() + self.patience
            else:
                if self._is_away:
                    self._is_away = False
                    log.info("Redis is back")
                return reply
            await asyncio.sleep(pause)
            pause = min(pause * 2 or 0.02, 0.5)

    def _open(self, server: Server) -> Pipeline:
        return Pipeline(partial(self._address.connection, server), self._replicas)

    def _raise_unless_outage(self, error: exceptions.RedisError) -> None:
        if isinstance(error, exceptions.AuthenticationError):
            raise self._unavailable(f"refused the credentials ({error})") from None
        if isinstance(error, exceptions.OutOfMemoryError):
            raise UnavailableError(
                "Redis is full, so nothing was written. Raise its maxmemory, lower "
                "STEPWELL_RETENTION_DAYS or delete old threads, then try again."
            ) from None
        if str(error).startswith("FENCED"):
            raise FencedError("This worker no longer holds the run.") from None
        if isinstance(error, exceptions.AskError) and self._address.kind != "cluster":
            raise self._unavailable("is a Cluster, whose URL begins redis+cluster://") from None
        if not (isinstance(error, _OUTAGES) or str(error).startswith(_PASSING_REFUSALS)):
            raise error

    def _note_outage(self, error: Exception, deadline: float) -> None:
        if time.monotonic() >= deadline:
            raise self._unavailable(f"cannot be reached ({error})") from None
        if self.patience == math.inf and not self._is_away:
            self._is_away = True
            log.warning("waiting for Redis", url=without_credentials(self.url), cause=str(error))

    def _unavailable(self, cause: str) -> UnavailableError:
        return UnavailableError(
            f"Redis at {without_credentials(self.url)} {cause}. "
            "Check that it runs and that STEPWELL_REDIS_URL is right; `stepwell doctor` tests it."
        )


async def _close(pipelines: dict[Server, Pipeline]) -> None:
    await asyncio.gather(*(pipeline.aclose() for pipeline in pipelines.values()))
