"""The connection to Redis, and what it does on an error: wait for it to pass, or tell a person."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import structlog
from redis import exceptions
from redis.asyncio import Redis

from stepwell.core.errors import FencedError, UnavailableError, UnreachableError
from stepwell.core.loops import block_on, run_on, running_loop
from stepwell.core.process import budget
from stepwell.db.keys import Keyspace
from stepwell.db.pipeline import CannotWaitError, Pipeline, ReplicasAwayError
from stepwell.db.safety import Inspector, LoneServerError, Requirements, UnsafeError
from stepwell.db.scripts import Argument, Script, script
from stepwell.db.topology import Address, Server, Topology, without_credentials

log = structlog.get_logger()

T = TypeVar("T")

_PROBE_SECONDS = 1
_CHECK_SECONDS = 2

# ASK is waited out too: while a slot is being moved, a script would find half of its keys.
_OUTAGES = (
    *(exceptions.ConnectionError, exceptions.TimeoutError, exceptions.InvalidResponse),
    *(exceptions.ReadOnlyError, exceptions.AskError, exceptions.TryAgainError),
    *(exceptions.ClusterDownError, ReplicasAwayError),
)
# redis-py has no class for these. With each, what it says of the server, and the remedy.
_PASSING_REPLIES = {
    "BUSY ": ("is held up by a long script", "Wait for that, or end it with `SCRIPT KILL`."),
    "MISCONF ": ("cannot write to its disk", "Make room there, and read its log."),
    "NOREPLICAS ": ("has fewer replicas than its `min-replicas-to-write`", "Bring one back."),
    "UNBLOCKED ": ("has become a replica", "Check that STEPWELL_REDIS_URL leads to the primary."),
    "WAIT cannot be used with replica": ("is a replica", "Set STEPWELL_REDIS_URL to the primary."),
    "max number of clients": ("has too many clients", "Raise its `maxclients`."),
}
_CHECK_IT = "Check that it runs and that STEPWELL_REDIS_URL is right; `stepwell doctor` tests it."
# How Redis 7.0, and later ones, say NOPERM from inside a script.
_DENIALS_IN_SCRIPTS = ("The user executing the script", "ACL failure in script")


class Database:
    """Redis, usable from any thread or event loop. Replies are RESP2, with bytes undecoded.

    A command is sent again until Redis has been away for `patience` seconds. Its first reply may
    have been lost, so every script must be safe to run twice. Without `requirements`, the server
    is taken on trust.
    """

    def __init__(
        self, url: str, *, patience: float, requirements: Requirements | None = None
    ) -> None:
        self.url = url
        self.loop = asyncio.get_running_loop()
        self.patience = patience
        self.recovered_at = -math.inf
        """When a command that had failed last got through, by `time.monotonic`."""
        self.restore: Callable[[Keyspace, str], Awaitable[None]] | None = None
        """Brings back the keys of an `archived_owner`, after which its script is sent again."""
        self._address = Address.of(url)
        self._topology = Topology(self._address)
        self._requirements = requirements
        self._inspector = requirements and Inspector(requirements, self._topology)
        # Commands without a key go where the queues are: no work goes on without that shard.
        self._home = requirements.keys.base if requirements else None
        self._parsers = self._address.client(self._address.seeds[0]).response_callbacks
        self._pipelines: dict[object, dict[Server, Pipeline]] = {self.loop: {}}
        self._awaited: set[Server | None] = set()

    async def execute(self, *command: Argument) -> Any:
        keys = (part for part in command[1:4] if isinstance(part, str) and ":{" in part)
        reply = await self._execute(command, next(keys, None))
        parse = self._parsers.get(str(command[0]))
        return parse(reply) if parse else reply

    async def call(self, script: Script, keys: Keyspace, *arguments: Argument) -> Any:
        while True:
            try:
                if budget.account.get() and (metered := script.metered):
                    return await budget.fetch(partial(self._call, metered, keys, *arguments))
                return await self._call(script, keys, *arguments)
            except exceptions.ResponseError as error:
                if not (self.restore and (owner := archived_owner(str(error)))):
                    raise
            await self.restore(keys, owner)

    async def _call(self, script: Script, keys: Keyspace, *arguments: Argument) -> Any:
        base, is_new = keys.base, script.is_new_work
        try:
            return await self._execute(("EVALSHA", script.sha, 1, base, *arguments), base, is_new)
        except exceptions.NoScriptError:
            return await self._execute(("EVAL", script.source, 1, base, *arguments), base, is_new)

    async def answers(self) -> bool:
        """For a probe, which cannot wait out an outage."""
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                await self._execute(("PING",), self._home)
        except (TimeoutError, UnavailableError, exceptions.ResponseError):
            return False
        return True

    async def check(self, keys: Keyspace | None = None, *, for_new_work: bool = False) -> None:
        """Raise if the user lacks a permission, or the server would lose new work.

        One that is away is not waited for, since each connection is inspected anyway.
        """
        if self._requirements is None:
            return None
        pipelines = self._pipelines.get(running_loop())
        if pipelines is None:
            return await run_on(self.loop, self.check(keys, for_new_work=for_new_work))
        try:
            async with asyncio.timeout(_CHECK_SECONDS):
                server = await self._topology.server_for(keys.base if keys else self._home)
                await self._pipeline(pipelines, server).send(("PING",), None, for_new_work)
        except (TimeoutError, LoneServerError):
            pass
        except exceptions.RedisError as error:
            if isinstance(error, UnsafeError) or _is_denial(error):
                raise self._explained(error) from None

    def block(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` for a caller that cannot await."""
        return block_on(self.loop, work)

    @asynccontextmanager
    async def client(self, key: str | None = None) -> AsyncIterator[Redis]:
        """redis-py's client of the server that has `key`, for commands that hold a connection."""
        try:
            server = await self._topology.server_for(key or self._home)
            async with self._address.client(server) as client:
                yield client
        except Exception:
            with suppress(exceptions.RedisError):
                await self._topology.refresh()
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

    async def _execute(
        self, command: tuple[Argument, ...], key: str | None, is_new_work: bool = False
    ) -> Any:
        pipelines = self._pipelines.get(running_loop())
        if pipelines is None:
            return await run_on(self.loop, self._execute(command, key, is_new_work))
        deadline, pause, server = None, 0.0, None
        awaited: set[Server | None] = set()
        while True:
            try:
                if deadline is not None:
                    await self._topology.refresh()
                server = await self._topology.server_for(key or self._home)
                reply = await self._pipeline(pipelines, server).send(command, key, is_new_work)
            except exceptions.NoScriptError:  # The first thing that a restarted Redis says.
                if deadline is not None:
                    self._note_recovery(awaited)
                raise
            except exceptions.RedisError as error:
                self._raise_unless_outage(error)
                # A connection may have died while idle, so the first failure proves nothing.
                if deadline is not None:
                    self._note_outage(error, deadline, server)
                    awaited.add(server)
                deadline = deadline or time.monotonic() + self.patience
            else:
                if deadline is not None:
                    self._note_recovery(awaited)
                return reply
            await asyncio.sleep(pause)
            pause = min(pause * 2 or 0.02, 0.5)

    def _pipeline(self, pipelines: dict[Server, Pipeline], server: Server) -> Pipeline:
        if server not in pipelines:
            inspect = partial(self._inspector.inspect, server) if self._inspector else None
            pipelines[server] = Pipeline(partial(self._address.connection, server), inspect)
        return pipelines[server]

    def _raise_unless_outage(self, error: exceptions.RedisError) -> None:
        if str(error).startswith("FENCED"):
            raise FencedError("This worker no longer holds the run.") from None
        if isinstance(error, exceptions.AskError) and self._address.kind != "cluster":
            raise self._explained(error) from None
        if _may_pass(error, is_worker=self.patience == math.inf):
            return
        # The server's state or settings are the cause of these, and not the command.
        is_lasting = isinstance(error, exceptions.OutOfMemoryError | UnsafeError)
        if is_lasting or _may_pass(error, is_worker=True):
            raise self._explained(error) from None
        raise error

    def _note_outage(
        self, error: exceptions.RedisError, deadline: float, server: Server | None
    ) -> None:
        if time.monotonic() >= deadline:
            raise self._explained(error) from None
        if self.patience == math.inf and server not in self._awaited:
            self._awaited.add(server)
            log.warning("waiting for Redis", cause=str(self._explained(error)))

    def _note_recovery(self, servers: set[Server | None]) -> None:
        self.recovered_at = time.monotonic()
        if self._awaited & servers:
            self._awaited -= servers
            log.info("Redis is back")

    def _explained(self, error: exceptions.RedisError) -> UnavailableError:
        if isinstance(error, exceptions.OutOfMemoryError):
            return UnavailableError(
                "Redis is full, so nothing was written.",
                "Raise its maxmemory, lower STEPWELL_RETENTION_DAYS or delete old threads, then "
                "try again.",
            )
        state, remedy = _state(error, self.url, self._requirements)
        kind = UnreachableError if remedy == _CHECK_IT else UnavailableError
        return kind(f"Redis at {without_credentials(self.url)} {state}.", remedy)


class Partition:
    """The keys of one tenant, or of the deployment, and the Redis that has them."""

    def __init__(self, database: Database, keys: Keyspace) -> None:
        self.database, self.keys = database, keys

    def call(self, script: Script, /, *arguments: Argument) -> Awaitable[Any]:
        return self.database.call(script, self.keys, *arguments)

    @script
    async def read_key(self, command: str, key: str, options: Iterable[Argument] = ()) -> Any:
        """A command whose reply may be megabytes, which a server's request is charged for first."""


def archived_owner(script_error: str) -> str | None:
    """Whose keys a script lacked, if that is why it was refused."""
    return script_error.split()[1] if script_error.startswith("ARCHIVED ") else None


async def _close(pipelines: dict[Server, Pipeline]) -> None:
    await asyncio.gather(*(pipeline.aclose() for pipeline in pipelines.values()))


def _is_denial(error: exceptions.RedisError) -> bool:
    """Whether the user lacks a permission."""
    is_inside = str(error).startswith(_DENIALS_IN_SCRIPTS)
    return is_inside or isinstance(error, exceptions.NoPermissionError)


def _may_pass(error: exceptions.RedisError, *, is_worker: bool) -> bool:
    """Whether the command is to be sent again. Only a worker waits for an operator to act."""
    if _is_denial(error) or isinstance(error, exceptions.AuthenticationError | CannotWaitError):
        return is_worker
    if isinstance(error, LoneServerError):
        return not is_worker  # Its new work is a schedule's, and other timers wait behind that.
    return isinstance(error, _OUTAGES) or str(error).startswith(tuple(_PASSING_REPLIES))


def _state(
    error: exceptions.RedisError, url: str, requirements: Requirements | None
) -> tuple[str, str]:
    if isinstance(error, UnsafeError):
        return str(error), "To take runs on it all the same, set STEPWELL_ALLOW_UNSAFE_REDIS=1."
    if _is_denial(error):
        acl = requirements.acl if requirements else "~PREFIX:* &PREFIX:* +@all"
        return f"denies its user what Stepwell needs ({error})", f"Run `ACL SETUSER NAME {acl}`."
    if isinstance(error, ReplicasAwayError):
        return (
            f"lacks a replica: {error}, so a failover could lose it",
            "Bring the replica back, or if it is gone for good, lower STEPWELL_REDIS_REPLICAS "
            "(to 0 if none is left).",
        )
    if isinstance(error, CannotWaitError):
        return (
            f"refuses to wait for its replicas ({error}), so a failover could lose runs",
            "Grant its user `+wait`, or accept that with STEPWELL_REDIS_REPLICAS=0.",
        )
    for code, (state, remedy) in _PASSING_REPLIES.items():
        if str(error).startswith(code):
            return f"answers {code.split()[0]}: it {state}" if code.isupper() else state, remedy
    cause = f"cannot be reached ({error})"
    if isinstance(error, exceptions.AuthenticationError):
        cause = f"refused the credentials ({error})"
    elif isinstance(error, exceptions.AskError) and "+cluster://" not in url:
        cause = "is a Cluster, whose URL begins redis+cluster://"
    return cause, _CHECK_IT
