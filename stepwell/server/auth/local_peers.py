"""Whether a connection on loopback comes from the account that runs the server. Only Linux says."""

import asyncio
import os
import struct
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from starlette.types import Scope

from stepwell.server.auth.sock_diag import Endpoint, Owner, owner_of

_TABLES = ("/proc/net/tcp", "/proc/net/tcp6")
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"
_CONNECTIONS_REMEMBERED = 1024


class LocalPeers:
    def __init__(self) -> None:
        # By identity, which is one connection's. Its port may later be another account's.
        self._known: dict[int, object] = {}

    async def is_own(self, scope: Scope) -> bool:
        client = scope["client"]
        if id(client) in self._known:
            return True
        if not (client and await _is_own(client, scope["server"])):
            return False
        if len(self._known) >= _CONNECTIONS_REMEMBERED:
            self._known.clear()
        self._known[id(client)] = client
        return True


async def _is_own(client: Endpoint, server: Endpoint) -> bool:
    if owner := owner_of(client, server):
        return _is_trusted(owner)
    # A sandbox may have the tables alone. Reading them takes milliseconds, however short they are.
    return await asyncio.to_thread(_is_own_by_tables, client, server)


def _is_trusted(owner: Owner) -> bool:
    return owner.account in (os.geteuid(), 0) and owner.inode != 0


def _is_own_by_tables(client: Endpoint, server: Endpoint) -> bool:
    """They are searched as text, since a busy machine has thousands of closed sockets."""
    sockets = ""
    for table in _TABLES:
        with suppress(OSError):
            sockets += Path(table).read_text()
        if peer := _find(sockets, client, server):
            return _is_trusted(Owner(account=int(peer[6]), inode=int(peer[8])))
    # Its other end is outside this kernel, as under WSL, or else the whole connection is gone.
    return f":{server[1]:04X} " not in sockets or bool(_find(sockets, server, client))


def _find(sockets: str, own: Endpoint, other: Endpoint) -> list[str]:
    """The columns of a socket's row, from its own address on."""
    for ends in zip(_spellings(own), _spellings(other), strict=False):
        if (start := sockets.find(": {} {} ".format(*ends))) >= 0:
            return sockets[start + 1 : sockets.find("\n", start)].split()
    return []


def _spellings(endpoint: Endpoint) -> list[str]:
    """As an IPv6 socket has it, and then as an IPv4 socket does, if one can."""
    address = ip_address(endpoint[0])
    packed = address.packed if address.version == 6 else _IPV4_IN_IPV6 + address.packed
    # The kernel writes words of 32 bits, each in the machine's byte order.
    words = [f"{word:08X}" for word in struct.unpack("=4I", packed)]
    addresses = ["".join(words), *(words[-1:] if packed.startswith(_IPV4_IN_IPV6) else ())]
    return [f"{each}:{endpoint[1]:04X}" for each in addresses]
