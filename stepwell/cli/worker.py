"""`stepwell worker`."""

from __future__ import annotations

import asyncio
import re
import signal
from typing import TYPE_CHECKING, Annotated

import typer

from stepwell.cli.connecting import publish_project, with_tenant
from stepwell.config import limits
from stepwell.config.logging import configure_logging
from stepwell.core.errors import InvalidInputError

if TYPE_CHECKING:
    from stepwell.runtime.backend import Tenant

commands = typer.Typer()

CONCURRENCY = 32


@commands.command()
def worker(
    concurrency: Annotated[
        int, typer.Option(min=1, max=10_000, help="How many steps run at once.")
    ] = CONCURRENCY,
    queue: Annotated[
        list[str] | None,
        typer.Option(help="The queue to serve, in place of 'default'. It may be repeated."),
    ] = None,
) -> None:
    """Run skills from the queue, for every tenant. SIGTERM hands the runs over."""
    queues = list(dict.fromkeys(queue or ["default"]))
    for name in queues:
        if not re.fullmatch(limits.QUEUE_NAME, name):
            raise InvalidInputError(
                f"{name!r:.80} cannot name a queue. Give up to 64 letters, digits, dots, hyphens "
                "and underscores, and repeat --queue for several."
            )
    with_tenant(lambda tenant: _serve(tenant, queues, concurrency))


async def _serve(tenant: Tenant, queues: list[str], concurrency: int) -> None:
    backend = tenant.backend
    configure_logging(backend.settings.log_level)
    await backend.database.execute("PING")  # A wrong URL is an error. A later outage is not.
    if backend.settings.require_review:
        await backend.library.review(True)
    await publish_project(tenant)
    from stepwell.runtime.worker.worker import Worker

    backend.wait_out_outages()
    serving = Worker(backend, queues, concurrency)
    for stop in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(stop, serving.drain)
    await serving.run()
