"""`stepwell run`, and following a run to its next stop, with a worker of its own if need be."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from stepwell.cli.connecting import CONCURRENCY, publish_project, stdout_kept_clean, with_app
from stepwell.cli.runs.views import EventPrinter, show_run
from stepwell.cli.shared import AsJson, err, parse_json, report, warn
from stepwell.config.logging import configure_logging

if TYPE_CHECKING:
    from stepwell.client.internal.app import InternalApp
    from stepwell.client.internal.values import Run

commands = typer.Typer()

Skill = Annotated[str, typer.Argument(help="The skill's name.")]
Input = Annotated[str | None, typer.Option(metavar="JSON|@FILE", help="The run's input.")]
Context = Annotated[str | None, typer.Option(metavar="JSON|@FILE", help="`runtime.context`.")]
User = Annotated[str | None, typer.Option(help="Whose run it is, and whose memory it reaches.")]
Groups = Annotated[
    list[str] | None, typer.Option("--group", help="A group of the user. It may be repeated.")
]
Thread = Annotated[str | None, typer.Option(help="The thread whose state it shares.")]
IfBusy = Annotated[
    str, typer.Option(help="If the thread is busy: enqueue, reject, interrupt or rollback.")
]
Webhook = Annotated[
    str | None, typer.Option(metavar="URL", help="Whom to tell when a run ends or needs a person.")
]
Detach = Annotated[bool, typer.Option("--detach", help="Return at once, and leave it to a worker.")]

_CHECK_SECONDS = 1


@commands.command()
def run(
    skill: Skill,
    input: Input = None,
    user: User = None,
    groups: Groups = None,
    thread: Thread = None,
    context: Context = None,
    version: Annotated[str | None, typer.Option(help="A digest, if not the live one.")] = None,
    idempotency_key: Annotated[
        str | None, typer.Option(help="The same key again gives the first run.")
    ] = None,
    if_busy: IfBusy = "enqueue",
    delay: Annotated[float | None, typer.Option(help="Seconds before it starts.")] = None,
    webhook: Webhook = None,
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    """Submit a run, and follow it until it ends or needs a person."""
    given = {"input": parse_json("--input", input), "context": parse_json("--context", context)}

    async def submit(app: InternalApp) -> Run:
        await publish_project(app, needed=skill)
        return await app.runs.submit(
            skill,
            **given,
            user=user,
            groups=groups,
            thread=thread,
            version=version,
            idempotency_key=idempotency_key,
            if_busy=if_busy,  # type: ignore[arg-type]
            delay=delay,
            webhook=webhook,
        )

    start_and_follow(submit, detach=detach, as_json=as_json)


def start_and_follow(
    start: Callable[[InternalApp], Awaitable[Run]], *, detach: bool, as_json: bool
) -> None:
    async def work(app: InternalApp) -> Run:
        run = await start(app)
        return run if detach else await _follow(app, run)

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
        warn(f"{run.error}\n{remedy}" if run.error else f"Run {run.id} was cancelled.")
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


async def _follow(app: InternalApp, run: Run) -> Run:
    serving = warning_if_unserved if app.settings.redis_url else _own_worker
    try:
        async with serving(app, run.id):
            if err.is_terminal:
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
