"""Asking Linux who owns one TCP socket. See sock_diag(7)."""

import socket
import struct
import sys
from ipaddress import ip_address
from typing import NamedTuple

Endpoint = tuple[str, int]

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_ALL_STATES, _NO_COOKIE = 0xFFFFFFFF, b"\xff" * 8

_PORTS = struct.Struct("!HH")
_REQUEST = struct.Struct("=IHH8x BB2xI 4s16s16s4x8s")
"""`nlmsghdr`, and `inet_diag_req_v2` with its `inet_diag_sockid`."""
_REPLY = struct.Struct("=4xH10x 4x4s44x 12xII")
"""The type from `nlmsghdr`, and the ports, the account and the inode from `inet_diag_msg`."""


class Owner(NamedTuple):
    account: int
    inode: int
    """0 once its program has closed it."""


def owner_of(own: Endpoint, other: Endpoint) -> Owner | None:
    """None if there is no such socket, or the kernel will not say. Its replies are alike."""
    if sys.platform != "linux":
        return None
    source, destination = ip_address(own[0]), ip_address(other[0])
    ports = _PORTS.pack(own[1], other[1])
    family = socket.AF_INET if source.version == 4 else socket.AF_INET6
    request = _REQUEST.pack(
        *(_REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST),
        *(family, socket.IPPROTO_TCP, _ALL_STATES),
        *(ports, source.packed, destination.packed, _NO_COOKIE),
    )
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(request)  # The reply is there by the time that this returns.
            kind, found, *owner = _REPLY.unpack_from(kernel.recv(4096, socket.MSG_DONTWAIT))
    except (OSError, struct.error):
        return None
    # Without such a connection, the kernel gives a socket that listens on its port, if one does.
    return Owner(*owner) if (kind, found) == (_SOCK_DIAG_BY_FAMILY, ports) else None
