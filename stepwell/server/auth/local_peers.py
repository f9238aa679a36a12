"""Whether a connection on loopback comes from the account that runs the server. Only Linux says."""

import asyncio
import os
import sys
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

from starlette.types import Scope

_Endpoint = tuple[IPv4Address | IPv6Address, int]

_TABLES = ("/proc/net/tcp", "/proc/net/tcp6")
_CONNECTIONS_REMEMBERED = 1024
_NO_OWNER = "0"
"""The inode of a socket that its program has closed."""


class LocalPeers:
    def __init__(self) -> None:
        # By identity, which is one connection's. Its port may later be another account's.
        self._known: dict[int, object] = {}

    async def is_own(self, scope: Scope) -> bool:
        client = scope["client"]
        if id(client) in self._known:
            return True
        if not (client and await asyncio.to_thread(_is_own, client, scope["server"])):
            return False
        if len(self._known) >= _CONNECTIONS_REMEMBERED:
            self._known.clear()
        self._known[id(client)] = client
        return True


def _is_own(client: tuple[str, int], server: tuple[str, int]) -> bool:
    theirs, ours = ((_plain(ip_address(host)), port) for host, port in (client, server))
    if not (sockets := _sockets_at(ours[1])):
        return True
    if peer := sockets.get((theirs, ours)):
        account, inode = peer
        return account in (os.geteuid(), 0) and inode != _NO_OWNER
    # Its other end is outside this kernel, as under WSL, or else the whole connection is gone.
    return (ours, theirs) in sockets


def _sockets_at(port: int) -> dict[tuple[_Endpoint, _Endpoint], tuple[int, str]]:
    """By their own end and the other, with their accounts and inodes."""
    rows = []
    for table in _TABLES:
        with suppress(OSError):
            rows += [row.split() for row in Path(table).read_text().splitlines()[1:]]
    return {
        (_endpoint(row[1]), _endpoint(row[2])): (int(row[7]), row[9])
        for row in rows
        if f":{port:04X}" in row[1] + row[2]
    }


def _endpoint(text: str) -> _Endpoint:
    """The kernel writes an address as words of 32 bits, each in the machine's byte order."""
    address, port = text.split(":")
    words = (int(address[at : at + 8], 16) for at in range(0, len(address), 8))
    packed = b"".join(word.to_bytes(4, sys.byteorder) for word in words)
    return _plain(ip_address(packed)), int(port, 16)


def _plain(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    return getattr(address, "ipv4_mapped", None) or address
