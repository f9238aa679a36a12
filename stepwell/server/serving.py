"""Listening on a port."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Iterator
from typing import Self

import uvicorn

from stepwell.client.internal.app import InternalApp
from stepwell.client.internal.server_app import ServerApp
from stepwell.core.errors import InvalidInputError
from stepwell.core.process.listening import listen, url_of
from stepwell.memory.guard import is_loopback
from stepwell.server.app import create_app

_SHUTDOWN_SECONDS = 3
"""How long requests may go on after `stop`. A stream that is cut resumes on another server."""


class Server:
    """The HTTP server on one socket."""

    def __init__(self, app: InternalApp, listener: socket.socket) -> None:
        self.url = url_of(listener)
        self.listener = listener
        config = uvicorn.Config(
            create_app(ServerApp.of(app), is_on_loopback=is_loopback(listener.getsockname()[0])),
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws="none",
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        self._uvicorn = _Uvicorn(config)

    @classmethod
    async def on(cls, app: InternalApp, host: str, port: int) -> Self:
        """Connections are accepted from here on, and answered once `run` is called."""
        await app.check_redis()
        if not await app.keys.exist() and not is_loopback(host):
            raise InvalidInputError(
                f"On {host or 'every address'}, other machines could read and start every run.",
                "Create a key first, with `stepwell keys create --role admin`.",
            )
        await ServerApp.of(app).restrict_old_threads()
        return cls(app, listen(host, port))

    async def run(self) -> None:
        await self._uvicorn.serve([self.listener])

    def stop(self) -> None:
        logging.getLogger("uvicorn.error").addFilter(_is_no_cut_stream)
        self._uvicorn.should_exit = True


def _is_no_cut_stream(record: logging.LogRecord) -> bool:
    """Uvicorn says how many requests it cut, and would add a traceback for each."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the command's, which may have a worker to stop as well."""
        yield
