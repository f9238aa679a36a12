"""A socket for a server of ours."""

import socket

from stepwell.core.errors import UnavailableError


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        cause = getattr(error, "strerror", None) or "that is no host name"
        raise UnavailableError(
            f"Cannot listen on {host}:{port}: {cause}.", "Choose another --host or --port."
        ) from None
    # Connections inherit it. asyncio would not set it, since this socket names no protocol.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
