"""`stepwell worker`."""

from __future__ import annotations

import asyncio
import re
import signal
import socket
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated

import typer

from stepwell.cli.connecting import publish_project, with_app
from stepwell.config import limits
from stepwell.config.logging import configure_logging
from stepwell.core.errors import InvalidInputError
from stepwell.core.loops import tune_for_serving
from stepwell.core.process.listening import listen

if TYPE_CHECKING:
    from stepwell.client.internal.app import InternalApp

commands = typer.Typer()

CONCURRENCY = 32
_LOOPBACK = "127.0.0.1"


@commands.command()
def worker(
    concurrency: Annotated[
        int, typer.Option(min=1, max=10_000, help="How many steps run at once.")
    ] = CONCURRENCY,
    queue: Annotated[
        list[str] | None,
        typer.Option(help="The queue to serve, in place of 'default'. It may be repeated."),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="Answer /livez, /readyz and /metrics on this port."),
    ] = None,
    host: Annotated[
        str | None, typer.Option(help=f"The address for --port, if not {_LOOPBACK}.")
    ] = None,
) -> None:
    """Run skills from the queue, for every tenant. SIGTERM hands the runs over."""
    queues = list(dict.fromkeys(queue or ["default"]))
    for name in queues:
        if not re.fullmatch(limits.QUEUE_NAME, name):
            raise InvalidInputError(
                f"{name!r:.80} cannot name a queue.",
                "Give up to 64 letters, digits, dots, hyphens and underscores, and repeat --queue "
                "for several.",
            )
    if host is not None and port is None:
        raise InvalidInputError("A worker listens only if it has a port.", "Add --port to --host.")
    listener = None if port is None else listen(host or _LOOPBACK, port)
    with_app(lambda app: _serve(app, queues, concurrency, listener))


async def _serve(
    app: InternalApp, queues: list[str], concurrency: int, listener: socket.socket | None
) -> None:
    configure_logging(app.settings.log_level)
    await app.check_redis()  # A wrong URL is an error. A later outage is not.
    await app.skills.review()  # It applies STEPWELL_REQUIRE_REVIEW.
    await publish_project(app)
    from stepwell.client.internal.worker import AppWorker

    tune_for_serving()
    serving = AppWorker(app, queues, concurrency)
    for stop in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(stop, serving.drain)
    with serving.answering_probes(listener) if listener else nullcontext():
        await serving.run()
