"""Seeing a run to its next stop from a command, with a worker of its own if it needs one."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import typer

from stepwell.cli.connecting import stdout_kept_clean, with_app
from stepwell.cli.runs.views import EventPrinter, show_run
from stepwell.cli.services.worker import CONCURRENCY
from stepwell.cli.shared import err, printable, report
from stepwell.config.logging import configure_logging

if TYPE_CHECKING:
    from stepwell.client.internal.app import InternalApp
    from stepwell.client.internal.values import Run

_CHECK_SECONDS = 1


def start_and_follow(
    start: Callable[[InternalApp], Awaitable[Run]], *, detach: bool, as_json: bool
) -> None:
    async def work(app: InternalApp) -> Run:
        run = await start(app)
        return run if detach else await _follow(app, run, shows_steps=err.is_terminal)

    with stdout_kept_clean():
        run = with_app(work)
    conclude(run, as_json)


def conclude(run: Run, as_json: bool) -> None:
    report(run, as_json, show_run)
    if run.status in ("failed", "cancelled"):
        remedy = (
            f"Once that is mended, `stepwell runs retry {run.id}` goes on from there. "
            "Add `--version latest` if you changed the skill."
        )
        cause = f"{run.error}\n{remedy}" if run.error else f"Run {run.id} was cancelled."
        err.print(printable(cause), soft_wrap=True)
        raise typer.Exit(1)


@asynccontextmanager
async def warning_if_unserved(app: InternalApp, run_id: str) -> AsyncIterator[None]:
    async def check() -> None:
        await asyncio.sleep(_CHECK_SECONDS)
        if queue := await app.runs.unserved_queue(run_id):
            err.print(f"Run {run_id} needs a worker: start `stepwell worker --queue {queue}`.")

    checking = asyncio.create_task(check())
    try:
        yield
    finally:
        checking.cancel()
        await asyncio.gather(checking, return_exceptions=True)


async def _follow(app: InternalApp, run: Run, *, shows_steps: bool) -> Run:

    serving = warning_if_unserved if app.settings.redis_url else _own_worker
    try:
        async with serving(app, run.id):
            if shows_steps:
                printer = EventPrinter(err)
                async for event in app.runs.events(run.id):
                    if event.at >= run.updated_at:
                        printer.show(event)
            return await app.runs.wait(run.id)
    except asyncio.CancelledError:
        err.print(f"Run {run.id} is kept, and goes on when a worker runs.")
        raise


@asynccontextmanager
async def _own_worker(app: InternalApp, run_id: str) -> AsyncIterator[None]:
    """Serve the queues that no worker does, for as long as the command lasts."""
    finished: asyncio.Future[None] = asyncio.Future()

    async def serve() -> None:
        while not (queues := await _unserved(app, run_id)):
            await asyncio.wait([finished], timeout=_CHECK_SECONDS)
            if finished.done():
                return
        from stepwell.client.internal.worker import AppWorker

        settings = app.settings
        if "log_level" in settings.model_fields_set:
            configure_logging(settings.log_level)
        else:
            configure_logging("warning", omit=("step failed", "run failed"))
        worker = AppWorker(app, queues, CONCURRENCY, listed=False)
        finished.add_done_callback(lambda _: worker.drain())
        await worker.run()

    serving = asyncio.create_task(serve())
    try:
        yield
    finally:
        finished.set_result(None)
        await serving


async def _unserved(app: InternalApp, run_id: str) -> list[str]:
    _, versions = await app.library.catalogue()
    queues = {await app.runs.queue(run_id), *(v.manifest.queue for v in versions or ())}
    workers = await app.fleet.workers()
    return sorted(queues.difference(*(worker.queues for worker in workers)))
