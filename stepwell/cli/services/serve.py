"""`stepwell serve`, and `stepwell dev`, which serves with a worker of its own."""

from __future__ import annotations

import asyncio
import os
import signal
import socket
import sys
from typing import TYPE_CHECKING, Annotated

import structlog
import typer

from stepwell.cli.connecting import with_app
from stepwell.config.logging import configure_logging
from stepwell.core.loops import tune_for_serving
from stepwell.core.process.exiting import tidy_up

if TYPE_CHECKING:
    from stepwell.client.internal.app import InternalApp

log = structlog.get_logger()

commands = typer.Typer()

Host = Annotated[str, typer.Option(help="The address. Any but loopback needs an API key.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The port. 0 takes a free one.")]

HOST, PORT = "127.0.0.1", 8123


@commands.command()
def serve(host: Host = HOST, port: Port = PORT) -> None:
    """Answer LangGraph's clients, MCP clients and browsers. Workers run the skills."""
    with_app(lambda app: _serve(app, host, port))


async def _serve(app: InternalApp, host: str, port: int) -> None:
    from stepwell.server.http import allocator
    from stepwell.server.serving import Server

    allocator.tune()
    configure_logging(app.settings.log_level)
    server = await Server.on(app, host, port)
    tune_for_serving()
    for stop in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(stop, server.stop)
    log.info("serving", url=server.url)
    if not app.settings.redis_url and not await app.fleet.workers():
        log.warning("no worker is running: start `stepwell worker`, or use `stepwell dev` for both")
    await server.run()


@commands.command()
def dev(
    host: Host = HOST,
    port: Port = PORT,
    inherited: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run the services, a worker and the server, and publish each skill as you save it."""
    environment = dict(os.environ)  # Before .env is added, so that a restart reads that anew.
    if listener := with_app(lambda app: _develop(app, host, port, inherited)):
        tidy_up()
        # The socket stays open, so a request that comes during the restart only has to wait.
        listener.set_inheritable(True)
        command = ["-P", "-m", "stepwell", "dev", "--inherited", str(listener.fileno())]
        os.execve(sys.executable, [sys.executable, *command], environment)


async def _develop(
    app: InternalApp, host: str, port: int, inherited: int | None
) -> socket.socket | None:
    """Gives the socket, if a new process should take it over."""
    from stepwell.cli.services.dev_session import DevSession
    from stepwell.server.serving import Server

    configure_logging(app.settings.log_level)
    if inherited is None:
        server = await Server.on(app, host, port)
    else:
        os.set_inheritable(inherited, False)
        server = Server(app, socket.socket(fileno=inherited))
    spare = server.listener.dup()  # The server closes its own.
    if await DevSession(app, server).run():
        return spare
    spare.close()
    return None
