"""`stepwell runs`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepwell.cli.connecting import publish_project, stdout_kept_clean, with_app
from stepwell.cli.runs.run import Detach, conclude, start_and_follow, warning_if_unserved
from stepwell.cli.runs.views import EventPrinter, show_moves, show_run, show_runs, show_trace
from stepwell.cli.shared import AsJson, out, parse_json, print_json, report, say, warn

if TYPE_CHECKING:
    from stepwell.client.internal.app import InternalApp
    from stepwell.client.internal.values import Run
    from stepwell.client.runs import Runs

commands = typer.Typer(no_args_is_help=True, help="Follow, answer and repair runs.")

RunId = Annotated[str, typer.Argument(metavar="ID", help="The run's id.")]
Version = Annotated[
    str | None, typer.Option(help="Go on with this version: a digest, or 'latest'.")
]


@commands.command("list")
def list_runs(
    status: Annotated[
        str | None, typer.Option(help="queued, running, waiting, succeeded, failed or cancelled.")
    ] = None,
    skill: Annotated[str | None, typer.Option(help="Only this skill's runs.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this user's runs.")] = None,
    thread: Annotated[str | None, typer.Option(help="Only the runs on this thread.")] = None,
    parent: Annotated[str | None, typer.Option(help="Only this run's children.")] = None,
    limit: Annotated[int, typer.Option(help="How many.")] = 100,
    before: Annotated[str | None, typer.Option(help="Only runs older than this one.")] = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    wanted: dict[str, Any] = {"status": status, "skill": skill, "user": user, "thread": thread}
    wanted |= {"parent": parent, "limit": limit, "before": before}
    runs = with_app(lambda app: app.runs.list(**wanted, outputs=as_json))
    report(runs, as_json, show_runs)


@commands.command()
def show(run_id: RunId, as_json: AsJson = False) -> None:
    """Show a run's status, questions and output."""
    run = with_app(lambda app: app.runs.get(run_id))
    report(run, as_json, show_run)
    if run.error and not as_json:
        say(run.error)


@commands.command()
def watch(
    run_id: RunId,
    after: Annotated[int, typer.Option(help="Start after the event with this id.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print one event a line.")] = False,
) -> None:
    """Print a run's events until it ends or needs a person."""

    async def follow(app: InternalApp) -> Run:
        printer = EventPrinter(out)
        async with warning_if_unserved(app, run_id):
            async for event in app.runs.events(run_id, after=after):
                print_json(event) if as_json else printer.show(event)
        return await app.runs.get(run_id)

    run = with_app(follow)
    if not as_json:
        conclude(run, as_json)
    elif run.status in ("failed", "cancelled"):
        warn(run.error or f"Run {run_id} was cancelled.")
        raise typer.Exit(1)


@commands.command()
def resume(
    run_id: RunId,
    answer: Annotated[str, typer.Option(metavar="JSON|@FILE", help="The answer.")],
    question: Annotated[str | None, typer.Option(help="The question's id.")] = None,
    by: Annotated[str | None, typer.Option(help="Who answers, if not the login name.")] = None,
    version: Version = None,
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    """Answer a run's question, and follow the run."""
    from stepwell.core.process.login import login_name

    value = parse_json("--answer", answer)

    async def start(app: InternalApp) -> Run:
        runs = await _runs(app, version)
        who = by or login_name()
        return await runs.resume(run_id, value, question=question, by=who, version=version)

    start_and_follow(start, detach=detach, as_json=as_json)


@commands.command()
def cancel(run_id: RunId, as_json: AsJson = False) -> None:
    """End a run and its descendants."""
    report(with_app(lambda app: app.runs.cancel(run_id)), as_json, show_run)


@commands.command()
def retry(
    run_id: RunId, version: Version = None, detach: Detach = False, as_json: AsJson = False
) -> None:
    """Go on from the failed step, or release a run that came back from a backup."""

    async def start(app: InternalApp) -> Run:
        return await (await _runs(app, version)).retry(run_id, version=version)

    start_and_follow(start, detach=detach, as_json=as_json)


@commands.command()
def fork(
    run_id: RunId,
    checkpoint: Annotated[
        str | None, typer.Option(help="From `runs trace`. By default the run's last.")
    ] = None,
    edits: Annotated[
        str | None, typer.Option(metavar="JSON|@FILE", help="An update to that state.")
    ] = None,
    version: Version = None,
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    """Start a new run from a checkpoint. It repeats the effects after that point."""
    changes = parse_json("--edits", edits)

    async def start(app: InternalApp) -> Run:
        runs = await _runs(app, version)
        return await runs.fork(run_id, checkpoint, edits=changes, version=version)

    start_and_follow(start, detach=detach, as_json=as_json)


@commands.command()
def move(
    run_id: Annotated[str | None, typer.Argument(metavar="ID", help="One run's id.")] = None,
    version: Annotated[str, typer.Option(help="Where to: a digest, or 'latest'.")] = "latest",
    skill: Annotated[str | None, typer.Option(help="All of this skill's runs.")] = None,
    from_version: Annotated[str | None, typer.Option(help="Only those on this version.")] = None,
    status: Annotated[str | None, typer.Option(help="Only the waiting, or the failed.")] = None,
    as_json: AsJson = False,
) -> None:
    """Put waiting or failed runs on another version, where they fit it."""
    wanted: dict[str, Any] = {"skill": skill, "from_version": from_version, "status": status}

    async def work(app: InternalApp) -> Any:
        return await (await _runs(app, version)).move(run_id, version=version, **wanted)

    with stdout_kept_clean():
        moves = with_app(work)
    report(moves, as_json, show_moves)
    raise typer.Exit(1 if moves.refused else 0)


@commands.command()
def trace(run_id: RunId, as_json: AsJson = False) -> None:
    """Show what state, memory, knowledge and skill gave to each step."""
    report(with_app(lambda app: app.runs.trace(run_id)), as_json, show_trace)


async def _runs(app: InternalApp, version: str | None) -> Runs:
    """`app.runs`, once what `latest` means has been published."""
    if version == "latest":
        await publish_project(app)
    return app.runs
