"""Which server holds a key now."""

import asyncio
from typing import Any

from redis import exceptions
from redis.crc import key_slot

from stepwell.core.wire.address import Address, Server

_ASK_SECONDS = 2


class Topology:
    """It asks when it is first needed, and again after `forget`."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._known = list(address.seeds)
        self._owners: list[tuple[int, Server]] = []
        """Each range's last slot and its primary, in order."""

    def forget(self) -> None:
        self._owners = []

    async def server_for(self, key: str | None) -> Server:
        if self._address.kind == "single":
            return self._known[0]
        owners = self._owners = self._owners or await self._discover()
        slot = key_slot(key.encode()) if key else 0
        return next((server for last, server in owners if slot <= last), owners[-1][1])

    async def primaries(self) -> list[Server]:
        """Of a Cluster, or the one that sentinels name."""
        return sorted({server for _, server in await self._discover()})

    async def _discover(self) -> list[tuple[int, Server]]:
        ask = self._ask_node if self._address.kind == "cluster" else self._ask_sentinel
        cause: object = None
        for informant in list(self._known):
            try:
                async with asyncio.timeout(_ASK_SECONDS):
                    owners = await ask(informant)
            except exceptions.AuthenticationError:
                raise
            except (exceptions.RedisError, TimeoutError) as error:
                cause = error
            else:
                # Whoever answered is asked first the next time.
                self._known = list(dict.fromkeys([informant, *self._known]))
                return owners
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
        login = {"username": None, "password": self._address.sentinel_password, "db": 0}
        found = await self._ask(sentinel, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", service, **login)
        if not found:
            raise exceptions.ConnectionError(f"the sentinels know no primary named {service!r}")
        primary = found[0].decode(), int(found[1])
        if (await self._ask(primary, "ROLE"))[0] != b"master":
            raise exceptions.ConnectionError("the primary is being replaced")
        return [(0, primary)]

    async def _ask(self, server: Server, *command: str, **overrides: Any) -> Any:
        connection = self._address.connection(server, **overrides)
        try:
            await connection.send_command(*command)
            return await connection.read_response()
        finally:
            await connection.disconnect(nowait=True)
