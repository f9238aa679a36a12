"""Training and its verdict on a terminal."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import typer

from stepwell.cli.shared import err, out, print_table, printable, report

if TYPE_CHECKING:
    from stepwell.improve.tuning.judging.verdict import Estimate, Verdict
    from stepwell.improve.tuning.progress import Progress

_LINES_A_STAGE = 5


@contextmanager
def progress_shown() -> Iterator[Progress]:
    """A bar for each stage on a terminal, and a few lines for each in a log."""
    from rich import progress

    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn())
    bars = progress.Progress(
        "{task.description}", *columns, console=err, transient=True, disable=not err.is_terminal
    )
    tasks: dict[str, progress.TaskID] = {}
    logged: set[tuple[str, int]] = set()

    def advance(stage: str, done: int, total: int) -> None:
        _notice_interrupt()
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage)
        bars.update(tasks[stage], completed=done, total=total)
        mark = (stage, _LINES_A_STAGE * done // max(total, 1))
        if mark not in logged and not err.is_terminal:
            logged.add(mark)
            err.print(f"{stage}: {done:,} of {total:,}")

    with bars:
        yield advance


def _notice_interrupt() -> None:
    """Under asyncio Ctrl-C waits for the next `await`, and training has none for minutes."""
    with suppress(RuntimeError):  # No event loop runs, so Ctrl-C acts at once.
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError


def conclude(verdict: Verdict, as_json: bool, *, adoption: str) -> None:
    """A script that deploys the result can rely on the exit code."""
    report(verdict, as_json, _show_verdict)
    console = err if as_json else out
    if verdict.adopted:
        console.print(printable(f"Adopted. {adoption}"), soft_wrap=True)
        return
    err.print(
        "Not adopted: it is no better than what is in use, so nothing was changed. "
        "More data is the likeliest remedy.",
        soft_wrap=True,
    )
    raise typer.Exit(1)


def _show_verdict(verdict: Verdict) -> None:
    out.print(
        f"Trained on {verdict.trained_on:,}, and scored on {verdict.held_out:,} others against "
        f"{printable(verdict.against)}.",
        soft_wrap=True,
    )
    rows = [
        (it.name, it.cases, f"{it.before.mean:.3f}", f"{it.after.mean:.3f}", _change(it.change))
        for it in verdict.measures
    ]
    print_table(["measure", "cases", "before", "after", "change (95% interval)"], rows, "")
    deciding = verdict.measures[0]
    if verdict.adopted and deciding.may_be_chance:
        out.print(f"The gain in {deciding.name} may be chance: its interval includes 0.")
    for note in verdict.notes:
        out.print(printable(note), style="dim", soft_wrap=True)


def _change(change: Estimate) -> str:
    return f"{change.mean:+.3f} ({change.low:+.3f} to {change.high:+.3f})"
