"""The HTTP proxy that is a sandbox's only way out. It runs in the worker, for one command.

The sandbox has a network of its own, with nothing in it but loopback. Before the command starts,
`LISTEN` opens a port in there and hands the listening socket out to the worker.
"""

import asyncio
import ipaddress
import re
import socket
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, suppress

from stepwell.core.addresses import is_spelt_by
from stepwell.sandbox.grants import Authority, Grants
from stepwell.sandbox.supervisor import PROXY_FD

_PORT = 3128
LISTEN = (
    f"import socket; listener = socket.create_server(('127.0.0.1', {_PORT})); "
    f"socket.send_fds(socket.socket(fileno={PROXY_FD}), [b'.'], [listener.fileno()])"
)

_CONNECTIONS = 64  # More wait their turn, so that a command cannot use up the worker's descriptors.
_CONNECT_SECONDS = 10
_REFUSALS = 5
_REQUEST = re.compile(
    r"(?:CONNECT (?P<tunnel>[!-~]+)|(?P<method>[A-Z]+) http://(?P<host>[^/?#\s]+)(?P<path>[!-~]*))"
    r" (?P<version>HTTP/1\.[01])"
)
_REPLACED_HEADERS = ("host:", "connection:", "keep-alive:", "proxy-")

_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class _RefusedError(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status, self.reason = status, reason


def variables(grants: Grants) -> dict[str, str]:
    """What makes curl, pip, Node.js and Python's HTTP clients use the proxy."""
    found = dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{_PORT}")
    loopback = ipaddress.ip_address("127.0.0.1")
    if not any(is_spelt_by(loopback, host) for host in grants.hosts):
        found["no_proxy"] = "localhost,127.0.0.1"  # A server that the command itself has started.
    return (
        found | {name.upper(): text for name, text in found.items()} | {"NODE_USE_ENV_PROXY": "1"}
    )


class Proxy:
    def __init__(self, grants: Grants) -> None:
        self._grants = grants
        # Not the loop's own threads: a slow name server would keep those from reaching Redis.
        self._resolver = ThreadPoolExecutor(4, thread_name_prefix="sandbox")
        self.refusals: list[str] = []
        """The first few. Most clients show nothing of a proxy's reply but its status."""

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[int]:
        """Gives the descriptor to which `LISTEN` sends its socket."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            task = asyncio.create_task(self._serve(ours))
            try:
                yield theirs.fileno()
            finally:
                task.cancel()
                self._resolver.shutdown(wait=False, cancel_futures=True)
                await asyncio.wait([task])

    async def _serve(self, channel: socket.socket) -> None:
        loop, arrived = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(channel, arrived.set)
        try:
            await arrived.wait()
        finally:
            loop.remove_reader(channel)
        [descriptor] = socket.recv_fds(channel, 1, 1)[1]
        room = asyncio.Semaphore(_CONNECTIONS)
        with socket.socket(fileno=descriptor) as listener:
            listener.set_inheritable(False)
            listener.setblocking(False)
            async with asyncio.TaskGroup() as connections:
                while await room.acquire():
                    client, _ = await loop.sock_accept(listener)
                    task = connections.create_task(self._answer(client))
                    task.add_done_callback(lambda _: room.release())

    async def _answer(self, client: socket.socket) -> None:
        with client, suppress(OSError, EOFError, asyncio.LimitOverrunError):
            reader, writer = await asyncio.open_connection(sock=client)
            try:
                await self._relay(reader, writer)
            except _RefusedError as refusal:
                if refusal.reason not in self.refusals and len(self.refusals) < _REFUSALS:
                    self.refusals.append(refusal.reason)
                head = f"HTTP/1.1 {refusal.status} {refusal.reason}\r\nConnection: close"
                writer.write(f"{head}\r\n\r\n{refusal.reason}\n".encode())
            finally:
                writer.transport.abort()

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        line, *headers = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode("latin-1").split("\r\n")
        request = _REQUEST.fullmatch(line)
        target = request and Authority.parse(request["tunnel"] or request["host"])
        if not (request and target):
            raise _RefusedError(400, "The proxy takes only CONNECT and http:// URLs.")
        port = target.port or (443 if request["tunnel"] else 80)
        far_reader, far_writer = await self._connect(target.host, port)
        with closing(far_writer):
            if request["tunnel"]:
                writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
            else:
                far_writer.write(_forwarded(request, headers))
            sending = asyncio.create_task(_copy(reader, far_writer))
            try:
                await _copy(far_reader, writer)
            finally:
                sending.cancel()
                far_writer.transport.abort()

    async def _connect(self, host: str, port: int) -> _Streams:
        name = f"{host:.253}:{port}"
        # Before the lookup, since a name that is only looked up can carry data out.
        if not self._grants.allow_host(host, port):
            raise _RefusedError(403, f"{name} is not in the skill's 'network'.")
        try:
            found = await asyncio.wrap_future(
                self._resolver.submit(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
            )
        except (OSError, UnicodeError):
            raise _RefusedError(502, f"{name} does not resolve.") from None
        addresses = dict.fromkeys(ipaddress.ip_address(each[4][0]) for each in found)
        allowed = [str(each) for each in addresses if self._grants.allow_address(each, port)]
        if not allowed:
            reason = f"{name} resolves to a private address that is not in the skill's 'network'."
            raise _RefusedError(403, reason)
        # The name is not resolved again, since a second answer could differ from the first.
        for address in allowed:
            with suppress(OSError):
                async with asyncio.timeout(_CONNECT_SECONDS):
                    return await asyncio.open_connection(address, port)
        raise _RefusedError(502, f"{name} cannot be reached.")


def _forwarded(request: re.Match[str], headers: list[str]) -> bytes:
    """The request as a server expects it. The client's next one may be for another host."""
    lines = [
        f"{request['method']} /{request['path'].removeprefix('/')} {request['version']}",
        f"Host: {request['host']}",
        "Connection: close",
        *(header for header in headers if not header.lower().startswith(_REPLACED_HEADERS)),
    ]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    writer.transport.set_write_buffer_limits(0)  # So that all is sent when this returns.
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
