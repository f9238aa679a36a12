"""`stepwell demo`."""

from __future__ import annotations

import asyncio
import os
import sys
import textwrap
from typing import TYPE_CHECKING

import typer
from rich.console import Console
from rich.text import Text

from stepwell.cli.shared import COLOURS, AsJson, err, out, printable, report, warn
from stepwell.core.process.login import login_name

if TYPE_CHECKING:
    from stepwell.demo.narration import Line
    from stepwell.demo.report import Report
    from stepwell.demo.story import Decision

commands = typer.Typer()

_BEAT_SECONDS = 0.5
_LABEL_WIDTH = 13
_STYLES = COLOURS | {"worker": "bold", "failed": "bold red"}


@commands.command()
def demo(as_json: AsJson = False) -> None:
    """Roll back a bad deploy, and kill the worker midway. It needs no API key."""
    screen = _Screen(err if as_json else out)
    screen.open()
    from stepwell.demo.story import play

    result = play(screen)
    report(result, as_json, _show)
    if not result.ok:
        for check in result.checks:
            if not check.ok:
                warn(f"Failed: {check.claim}. Found: {check.found}")
        err.print("The demo did not go as it should. Please report it, with this output.")
        raise typer.Exit(1)


class _Screen:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._is_watched = console.file.isatty()

    def open(self) -> None:
        self._console.print(
            "A skill rolls back a bad deploy. Its worker dies midway.", style="bold"
        )
        self._console.print(
            "Starting Redis, the memory service and a worker, in a temporary folder.\n"
            "The first run downloads a small embedding model, and Redis if there is none.\n",
            style="dim",
        )

    async def hear(self, line: Line) -> None:
        _print_line(self._console, *line)
        if self._is_watched:
            await asyncio.sleep(_BEAT_SECONDS)

    async def decide(self, question: str) -> Decision:
        from stepwell.demo.story import Decision

        self._console.print(printable(f"\n{question}"), style="bold")
        if self._is_watched and sys.stdin and sys.stdin.isatty():
            decision = Decision(await self._confirm(), login_name())
        else:
            self._console.print("There is no terminal to ask on, so the demo approves by itself.")
            decision = Decision(True, "demo")
        self._console.print()
        return decision

    async def _confirm(self) -> bool:
        while True:
            self._console.print("Approve? [Y/n] ", end="")
            typed = await _read_line()
            word = typed.strip().lower()
            if not typed or word in ("n", "no"):  # Nothing at all is Ctrl-D.
                return False
            if word in ("", "y", "yes"):
                return True


async def _read_line() -> str:
    """Not `input()` in a thread, which Ctrl-C would have to wait for."""
    loop, is_typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, is_typed.set)
    try:
        await is_typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
    return os.read(sys.stdin.fileno(), 4096).decode(errors="replace")


def _show(result: Report) -> None:
    output = result.run.output or {}
    if summary := output.get("summary"):
        gap = "\n" if result.changes else ""
        out.print(printable(gap + summary), style="bold")
    if cause := output.get("model_error"):
        out.print(printable(f"The model wrote no summary: {cause}"), style="dim")
    out.print()
    for check in result.checks:
        _print_line(out, "checked" if check.ok else "failed", f"{check.claim}.")
    if result.sources:
        out.print("\nWhat came from where", style="bold")
    for kind, text in result.sources.items():
        _print_line(out, kind, text)
    if result.ok:
        out.print("\n`stepwell init` starts a project of your own.", style="dim")


def _print_line(console: Console, label: str, text: str) -> None:
    lines = textwrap.wrap(printable(text), max(console.width - _LABEL_WIDTH, 20))
    body = ("\n" + " " * _LABEL_WIDTH).join(lines)
    heading = f"  {label}".ljust(_LABEL_WIDTH)
    console.print(Text.assemble((heading, _STYLES.get(label, "dim")), body), soft_wrap=True)
