"""`stepwell doctor`, `down`, `backup`, `restore` and `erase`."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from stepwell.cli.connecting import settings_for_skills, with_app
from stepwell.cli.shared import AsJson, out, print_json, print_table, printable, report, say, warn
from stepwell.core.settings import load_settings

if TYPE_CHECKING:
    from stepwell.client.erasure import Erased

commands = typer.Typer()

_STATUS_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red"}


@commands.command()
def doctor(as_json: AsJson = False) -> None:
    """Check Redis, the memory service, the model and the workers."""
    from stepwell.client.doctor import diagnose

    diagnosis = asyncio.run(diagnose(settings_for_skills()))
    if as_json:
        print_json(diagnosis)
    else:
        width = max(len(check.name) for check in diagnosis.checks)
        for check in diagnosis.checks:
            status = Text(f"{check.status:7}", _STATUS_STYLES[check.status])
            out.print(status, f"{check.name:{width}} ", printable(check.detail), soft_wrap=True)
            if check.remedy:
                out.print(" " * (width + 9), check.remedy, style="dim", soft_wrap=True)
    raise typer.Exit(0 if diagnosis.ok else 1)


@commands.command()
def down(as_json: AsJson = False) -> None:
    """Stop the embedded services. Their data stays."""
    from stepwell.client.purging import finish_purges
    from stepwell.embedded.control import shut_down_all

    settings = load_settings()
    home = settings.home.absolute()
    try:
        finish_purges(settings)
    finally:
        names = shut_down_all(home)
    text = f"Stopped {' and '.join(names)}." if names else f"No service was running in {home}."
    report({"stopped": names}, as_json, text)


@commands.command()
def backup(
    file: Annotated[Path, typer.Argument(help="The file to write.")], as_json: AsJson = False
) -> None:
    """Copy the embedded stores into one file. Workers may keep running."""
    from stepwell.client.backup import back_up

    done = back_up(load_settings(), file)
    for advice in done.left_out:
        warn(f"Not in this backup. {advice}")
    text = f"Backed up {' and '.join(done.stores)} to {file} ({done.size:,} bytes)."
    report(done, as_json, text)


@commands.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A file that `stepwell backup` wrote.")],
    as_json: AsJson = False,
) -> None:
    """Replace the embedded stores with a backup. Unfinished runs come back held."""
    from stepwell.client import backup

    done = backup.restore(load_settings(), file)
    lines = [f"Restored {' and '.join(done.stores)} as of {done.created_at:%Y-%m-%d %H:%M} UTC."]
    lines.append("Whoever was erased since then is back. Run `stepwell erase` for each again.")
    if done.replaced:
        lines.append(f"The data that was here is kept in {done.replaced}.")
    if done.held_runs:
        lines.append(
            f"Unfinished runs held: {done.held_runs}. They may have gone further after the backup, "
            "so check what each did before `stepwell runs retry ID` releases it. "
            "`stepwell runs list --status waiting` shows them."
        )
    report(done, as_json, "\n".join(lines))


@commands.command()
def erase(
    user: Annotated[str, typer.Option(help="Whom to erase.")], as_json: AsJson = False
) -> None:
    """Stop a user's runs, and delete their memories, runs, state and logged queries."""
    report(with_app(lambda app: app.erase(user=user)), as_json, _show_erased)


def _show_erased(erased: "Erased") -> None:
    from stepwell.client.erasure import counts_of

    say(erased.summary)
    if erased.found:
        print_table(["deleted", "count"], counts_of(erased).items(), "")
    for heading, lines in (("What remains:", erased.remains), ("Left for you:", erased.to_do)):
        if lines:
            say("\n- ".join([heading, *lines]))
