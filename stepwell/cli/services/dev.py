"""`stepwell dev`."""

from __future__ import annotations

import os
import socket
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from stepwell.cli.connecting import with_app
from stepwell.cli.services.serve import HOST, PORT, Host, Port
from stepwell.config.logging import configure_logging
from stepwell.core.process.exiting import tidy_up

if TYPE_CHECKING:
    from stepwell.client.internal.app import InternalApp

commands = typer.Typer()


@commands.command()
def dev(
    host: Host = HOST,
    port: Port = PORT,
    inherited: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run the services, a worker and the server, and publish each skill as you save it."""
    environment = dict(os.environ)  # Before .env is added, so that a restart reads that anew.
    if listener := with_app(lambda app: _serve(app, host, port, inherited)):
        tidy_up()
        # The socket stays open, so a request that comes during the restart only has to wait.
        listener.set_inheritable(True)
        command = ["-P", "-m", "stepwell", "dev", "--inherited", str(listener.fileno())]
        os.execve(sys.executable, [sys.executable, *command], environment)


async def _serve(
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
