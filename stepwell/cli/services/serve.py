"""`stepwell worker`, `stepwell serve`, and `stepwell dev`, which is both in one process."""

from __future__ import annotations

import asyncio
import os
import re
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated

import structlog
import typer

from stepwell.cli.connecting import CONCURRENCY, publish_project, with_app
from stepwell.config import limits
from stepwell.config.logging import configure_logging
from stepwell.core.errors import InvalidInputError
from stepwell.core.loops import tune_for_serving
from stepwell.core.process.exiting import tidy_up
from stepwell.core.process.listening import listen

if TYPE_CHECKING:
    from stepwell.client.internal.app import InternalApp

log = structlog.get_logger()

commands = typer.Typer()

Host = Annotated[str, typer.Option(help="The address. Any but loopback needs an API key.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The port. 0 takes a free one.")]

HOST, PORT = "127.0.0.1", 8123

ProbePort = Annotated[
    int | None,
    typer.Option(min=0, max=65535, help="Answer /livez, /readyz and /metrics on this port."),
]
ProbeHost = Annotated[str | None, typer.Option(help=f"The address for --port, if not {HOST}.")]


def listen_for_probes(host: str | None, port: int | None) -> socket.socket | None:
    if host is not None and port is None:
        raise InvalidInputError(
            "Probes are answered only if they have a port.", "Add --port to --host."
        )
    return None if port is None else listen(host or HOST, port)


@commands.command()
def worker(
    concurrency: Annotated[
        int, typer.Option(min=1, max=10_000, help="How many steps run at once in a process.")
    ] = CONCURRENCY,
    processes: Annotated[
        int | None,
        typer.Option(min=1, max=256, help="Run this many workers, and replace any that dies."),
    ] = None,
    queue: Annotated[
        list[str] | None,
        typer.Option(help="The queue to serve, in place of 'default'. It may be repeated."),
    ] = None,
    port: ProbePort = None,
    host: ProbeHost = None,
    supervised: Annotated[int | None, typer.Option(hidden=True)] = None,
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
    listener = listen_for_probes(host, port)
    if supervised is not None:
        with_app(lambda app: _work_supervised(app, queues, concurrency, processes or 1, supervised))
    elif processes:
        options = [f"--concurrency={concurrency}", *(f"--queue={name}" for name in queues)]
        with_app(lambda app: _supervise(app, options, processes, listener))
    else:
        with_app(lambda app: _work(app, queues, concurrency, listener))


async def _prepare(app: InternalApp) -> None:
    configure_logging(app.settings.log_level)
    await app.check_redis()  # A wrong URL is an error. A later outage is not.
    await app.skills.review()  # It applies STEPWELL_REQUIRE_REVIEW.
    await publish_project(app)


def _on_stop_signals(stop: Callable[[], None]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop)


async def _work(
    app: InternalApp, queues: list[str], concurrency: int, listener: socket.socket | None
) -> None:
    await _prepare(app)
    from stepwell.client.internal.worker import AppWorker

    tune_for_serving()
    serving = AppWorker(app, queues, concurrency)
    _on_stop_signals(serving.drain)
    with serving.answering_probes(listener) if listener else nullcontext():
        await serving.run()


async def _supervise(
    app: InternalApp, options: list[str], count: int, listener: socket.socket | None
) -> None:
    await _prepare(app)
    from stepwell.client.internal.supervisor import supervisor_on
    from stepwell.telemetry import probes

    supervisor = supervisor_on(
        app, ["worker", *options, f"--processes={count}", "--supervised"], count
    )
    _on_stop_signals(supervisor.drain)
    with probes.answering(listener, supervisor) if listener else nullcontext():
        await supervisor.run()


async def _work_supervised(
    app: InternalApp, queues: list[str], concurrency: int, processes: int, descriptor: int
) -> None:
    from stepwell.client.internal.worker import AppWorker

    configure_logging(app.settings.log_level)
    tune_for_serving()
    await AppWorker(app, queues, concurrency, processes=processes).run_supervised(descriptor)


@commands.command()
def serve(host: Host = HOST, port: Port = PORT) -> None:
    """Answer LangGraph's clients, MCP clients and browsers. Workers run the skills."""
    with_app(lambda app: _serve(app, host, port))


async def _serve(app: InternalApp, host: str, port: int) -> None:
    from stepwell.server.app import Server
    from stepwell.server.http.memory_budget import tune_allocator

    tune_allocator()
    configure_logging(app.settings.log_level)
    server = await Server.on(app, host, port)
    await server.project_auth.load()
    tune_for_serving()
    _on_stop_signals(server.stop)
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
    from stepwell.server.app import Server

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
