"""`stepwell run`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepwell.cli.connecting import publish_project
from stepwell.cli.runs.following import start_and_follow
from stepwell.cli.shared import AsJson, parse_json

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


def optional_json(option: str, text: str | None) -> Any:
    return None if text is None else parse_json(option, text)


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
    given = {
        "input": optional_json("--input", input),
        "context": optional_json("--context", context),
    }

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
