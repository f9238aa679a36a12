"""The tree of commands, and how any of them ends."""

import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from stepwell.cli import demo, init, knowledge, memory
from stepwell.cli.contents import Contents
from stepwell.cli.improve import advise, evaluate, tune
from stepwell.cli.runs import run, runs, schedules
from stepwell.cli.services import keys, operations, serve, worker
from stepwell.cli.shared import warn
from stepwell.cli.skills import drift, extraction, skills
from stepwell.config.logging import configure_logging
from stepwell.core.errors import StepwellError
from stepwell.core.process.exiting import exit_despite_threads

app = typer.Typer(
    cls=Contents, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
app.add_typer(demo.commands)
app.add_typer(init.commands)
app.add_typer(run.commands)
app.add_typer(worker.commands)
app.add_typer(serve.commands)
app.add_typer(evaluate.commands)
app.add_typer(advise.commands)
app.add_typer(operations.commands)
app.add_typer(runs.commands, name="runs")
app.add_typer(schedules.commands, name="schedules")
app.add_typer(keys.commands, name="keys")
app.add_typer(memory.commands, name="memory")
app.add_typer(knowledge.commands, name="knowledge")
app.add_typer(skills.commands, name="skills")
skills.commands.add_typer(extraction.commands)
skills.commands.add_typer(drift.commands)
app.add_typer(tune.commands, name="tune")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(version("stepwell"))
        raise typer.Exit


@app.callback()
def _start(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Run LangGraph skills durably, with state, memory and knowledge kept apart."""
    configure_logging("warning")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may lack a character.
    try:
        app()
    except StepwellError as error:
        warn(error)
        exit_despite_threads(1)
    except SystemExit as ending:
        exit_despite_threads(ending.code)
