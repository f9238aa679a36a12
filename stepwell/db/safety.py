"""Whether a Redis server would keep what it acknowledges, and what a write must wait for.

All of it is read from INFO, since a managed Redis has no CONFIG.
"""

import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from redis import exceptions
from redis.asyncio import Connection, Redis

from stepwell.config.settings import Settings
from stepwell.db.keys import Keyspace
from stepwell.db.scripts import Argument, Script, script
from stepwell.db.topology import Server, Topology, ask

Info = Mapping[str, Any]

_LONGEST_LAG_SECONDS = 2  # A replica reports once a second.

_parse_info: Callable[[bytes], Any] = Redis().response_callbacks["INFO"]


@dataclass(frozen=True)
class Requirements:
    """What a deployment asks of an outside Redis."""

    prefix: str
    tenant: str
    replicas: int | None
    """How many must have a write. None leaves that to the `Inspector`."""
    allow_unsafe: bool

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(
            settings.prefix, settings.tenant, settings.redis_replicas, settings.allow_unsafe_redis
        )

    @property
    def keys(self) -> Keyspace:
        return Keyspace.of_deployment(self.prefix)

    @property
    def acl(self) -> str:
        return f"~{self.prefix}:* &{self.prefix}:* +@all -@dangerous +info +role"


class UnsafeError(exceptions.RedisError):
    """The server would lose work. The text names the cause and the remedy."""


class LoneServerError(UnsafeError):
    """It has no append-only file, and has lately had a replica or been one, as after a failover."""


class Verdict(NamedTuple):
    """What an inspection of a server found."""

    replicas: int = 0
    """How many must have a write before it counts."""
    fault: UnsafeError | None = None
    """Why it is given no new work."""


class Inspector:
    """Judges servers. A process that has only just connected reaches the same verdict."""

    def __init__(self, requirements: Requirements, topology: Topology) -> None:
        self._requirements, self._topology = requirements, topology
        self._full_counts: dict[Server, int] = {}
        """How many replicas each primary has when none is away."""

    async def inspect(self, server: Server, connection: Connection) -> Verdict:
        """Raises `NoPermissionError` if the connection's user lacks what Stepwell needs."""
        await self._check_permissions(connection)
        info, replicas = await _info(connection), self._requirements.replicas
        if replicas is None:
            replicas = await self._replicas_to_wait_for(server, connection, info)
        fault = None if self._requirements.allow_unsafe else _fault(info, replicas)
        return Verdict(replicas, fault)

    async def _check_permissions(self, connection: Connection) -> None:
        """Beforehand, since Redis does not undo a script that it stops halfway."""
        wanted = self._requirements
        spaces = (wanted.keys, Keyspace.of_tenant(wanted.prefix, wanted.tenant))
        names = [space.key("any") for space in spaces]
        if denied := await _permissions(_Unpooled(connection), names):
            raise exceptions.NoPermissionError(f"it may not use {', '.join(denied)}")

    async def _replicas_to_wait_for(
        self, server: Server, connection: Connection, info: Info
    ) -> int:
        """One that is away counts too: it could be promoted without the writes that it missed."""
        if info.get("role") == "slave":
            return 0
        match self._topology.kind:
            case "sentinel":
                return await self._all_that_answer(server, info)
            case "cluster":
                return min(online_replicas(info) or await self._topology.count_replicas(server), 1)
        return int(await self._has_had_replicas(connection, info))

    async def _all_that_answer(self, server: Server, info: Info) -> int:
        """Sentinels may promote any replica of a primary that lives on, with its other replicas.

        So a write waits for them all, and for fewer only once the missing one is not promoted.
        """
        answering = online_replicas(info, _LONGEST_LAG_SECONDS)
        full = self._full_counts.get(server, math.inf)
        if answering < max(full, 1):
            full = await self._topology.count_replicas(server)
        self._full_counts[server] = count = int(max(full, answering))
        return answering or min(count, 1)

    async def _has_had_replicas(self, connection: Connection, info: Info) -> bool:
        """Behind a plain URL nobody else knows, so a note on the server says it.

        Redis takes a new replication id when it is promoted, and when it has given up on its
        replicas, and either voids the note.
        """
        note, history = self._requirements.keys.key("replicated"), str(info.get("master_replid"))
        is_noted = False
        with suppress(exceptions.AskError):  # The URL is wrong, which the caller's command shows.
            is_noted = await ask(connection, "GET", note) == history.encode()
        if online_replicas(info) and not is_noted:
            with suppress(exceptions.ResponseError):  # A full Redis must still be read.
                await ask(connection, "SET", note, history)
        return is_noted or bool(online_replicas(info))


def online_replicas(info: Info, longest_lag: float = math.inf) -> int:
    """Without those that are still being filled, and without `redis-cli --rdb`."""
    replicas = (info.get(f"slave{n}", {}) for n in range(info.get("connected_slaves", 0)))
    return sum(
        each.get("state") == "online" and each.get("lag", 0) <= longest_lag for each in replicas
    )


def evicts_our_keys(info: Info) -> bool:
    """A `volatile-` policy takes only keys that expire, and no such key holds work."""
    return str(info.get("maxmemory_policy")).startswith("allkeys")


async def _info(connection: Connection) -> Info:
    """Empty if the server or the user has no INFO."""
    try:
        return dict(_parse_info(await ask(connection, "INFO")))
    except exceptions.ResponseError as error:
        if isinstance(error, exceptions.NoPermissionError) or "unknown command" in str(error):
            return {}
        raise


def _fault(info: Info, replicas: int) -> UnsafeError | None:
    if not info:
        return UnsafeError(
            "forbids INFO, so nothing shows that it would keep a run. Grant its user `+info`"
        )
    if evicts_our_keys(info):
        return UnsafeError(
            f"has `maxmemory-policy {info['maxmemory_policy']}`, so it would delete runs when it "
            "is full. Set `maxmemory-policy noeviction`"
        )
    if info.get("aof_enabled") or replicas or online_replicas(info):
        return None
    return (LoneServerError if info.get("repl_backlog_active") else UnsafeError)(
        "has no append-only file and no replica, so a crash would lose its runs. "
        "Set `appendonly yes` and `appendfsync always`, or give it a replica"
    )


class _Unpooled(NamedTuple):
    """A connection that is still being inspected, as a sender of scripts."""

    connection: Connection

    def call(self, script: Script, /, *arguments: Argument) -> Awaitable[Any]:
        return ask(self.connection, "EVAL", script.source, 0, *arguments)


@script
async def _permissions(connection: _Unpooled, names: Iterable[str]) -> list[str]:
    """The commands that the user may not use on these names, each of a key and of a channel."""
