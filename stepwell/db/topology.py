"""Which server holds a key now, and whether a replica stands behind it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from redis import exceptions
from redis.asyncio import Connection
from redis.crc import key_slot

from stepwell.db.address import Address, Server
from stepwell.db.scripts import Argument

T = TypeVar("T")

_ASK_SECONDS = 2
_ROLE_SECONDS = 0.5
_FRESH_SECONDS = 0.05


async def ask(connection: Connection, *command: Argument) -> Any:
    """One command, on a connection that has nothing else under way."""
    await connection.send_command(*command)
    return await connection.read_response()


class Topology:
    """It asks when it is first needed, and again at each `refresh`."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._known = list(address.seeds)
        self._owners: list[tuple[int, Server]] = []
        """Each range's last slot and its primary, in order."""
        self._fresh_until = 0.0

    @property
    def kind(self) -> str:
        return self._address.kind

    async def server_for(self, key: str | None) -> Server:
        if self.kind == "single":
            return self._known[0]
        if not self._owners:
            await self.refresh()
        slot = key_slot(key.encode()) if key else 0
        return next((server for last, server in self._owners if slot <= last), self._owners[-1][1])

    async def refresh(self) -> None:
        """For a caller whose server failed. The others go on by what is known."""
        if self.kind != "single" and time.monotonic() >= self._fresh_until:
            question = self._ask_node if self.kind == "cluster" else self._ask_sentinel
            self._owners = await self._first_answer(question)
            self._fresh_until = time.monotonic() + _FRESH_SECONDS

    async def primaries(self) -> list[Server]:
        """Of a Cluster, or the one that sentinels name."""
        await self.refresh()
        return sorted({server for _, server in self._owners})

    async def count_replicas(self, primary: Server) -> int:
        """Those that the Cluster or the sentinels know of, be they connected or away.

        Raises `ConnectionError` if the sentinels have put another in this primary's place.
        """
        if self.kind == "cluster":
            return await self._count_in_cluster(primary)
        replicas, named = await self._first_answer(self._ask_sentinel_of_replicas)
        # The sentinels name a promoted replica only a second later, so each is asked as well.
        others = [server for server, is_down in replicas if server != primary and not is_down]
        if named != primary or any(await asyncio.gather(*map(self._is_primary, others))):
            raise exceptions.ConnectionError("the primary is being replaced")
        return sum(server != primary for server, _ in replicas)

    async def _first_answer(self, question: Callable[[Server], Awaitable[T]]) -> T:
        cause: object = None
        for informant in list(self._known):
            try:
                async with asyncio.timeout(_ASK_SECONDS):
                    answer = await question(informant)
            except (exceptions.AuthenticationError, exceptions.NoPermissionError):
                raise
            except (exceptions.RedisError, TimeoutError) as error:
                cause = error
            else:
                # Whoever answered is asked first the next time.
                self._known = list(dict.fromkeys([informant, *self._known]))
                return answer
        raise exceptions.ConnectionError(f"no server says where the data is: {cause}")

    async def _ask_node(self, node: Server) -> list[tuple[int, Server]]:
        ranges = await self._ask(node, "CLUSTER", "SLOTS")
        if not ranges:
            raise exceptions.ConnectionError("the cluster has no slots assigned")
        # A node with no name of its own is reached where the one that was asked is.
        owners = sorted(
            (last, ((host or b"").decode() or node[0], port))
            for _, last, (host, port, *_), *_ in ranges
        )
        self._known = list(dict.fromkeys([*self._known, *(server for _, server in owners)]))
        return owners

    async def _ask_sentinel(self, sentinel: Server) -> list[tuple[int, Server]]:
        service = self._address.service
        found = await self._sentinel(sentinel, "GET-MASTER-ADDR-BY-NAME")
        if not found:
            raise exceptions.ConnectionError(f"the sentinels know no primary named {service!r}")
        primary = found[0].decode(), int(found[1])
        if (await self._ask(primary, "ROLE"))[0] != b"master":
            raise exceptions.ConnectionError("the primary is being replaced")
        return [(0, primary)]

    async def _count_in_cluster(self, primary: Server) -> int:
        """A former primary that is still down is listed as a primary, so it does not count."""
        listing = await self._ask(primary, "CLUSTER", "NODES")
        nodes = [line.split() for line in listing.decode().splitlines()]
        own_id = next(id for id, _, flags, *_ in nodes if "myself" in flags)
        return sum(follows == own_id for _, _, _, follows, *_ in nodes)

    async def _ask_sentinel_of_replicas(
        self, sentinel: Server
    ) -> tuple[list[tuple[Server, bool]], Server]:
        """Each replica with whether it is down, and then the primary."""
        listed = await self._sentinel(sentinel, "REPLICAS")
        replicas = [
            ((fields[b"ip"].decode(), int(fields[b"port"])), b"s_down" in fields[b"flags"])
            for fields in (dict(zip(each[::2], each[1::2], strict=True)) for each in listed)
            # A former primary is listed at once, but follows no port until it is a replica.
            if fields[b"master-port"] != b"0"
        ]
        [(_, primary)] = await self._ask_sentinel(sentinel)
        return replicas, primary

    async def _is_primary(self, server: Server) -> bool:
        try:
            async with asyncio.timeout(_ROLE_SECONDS):
                return bool((await self._ask(server, "ROLE"))[0] == b"master")
        except (exceptions.RedisError, TimeoutError):
            return False

    async def _sentinel(self, sentinel: Server, question: str) -> Any:
        login = {"username": None, "password": self._address.sentinel_password, "db": 0}
        return await self._ask(sentinel, "SENTINEL", question, self._address.service, **login)

    async def _ask(self, server: Server, *command: str, **overrides: Any) -> Any:
        connection = self._address.connection(server, **overrides)
        try:
            return await ask(connection, *command)
        finally:
            await connection.disconnect(nowait=True)
