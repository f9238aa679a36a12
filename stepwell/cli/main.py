"""The entry point of the `stepwell` command."""

import importlib
import importlib.util
import sys

import typer

from stepwell.cli.shared import err, printable
from stepwell.core.errors import StepwellError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

for _name in ("memory", "knowledge", "skills", "operations"):
    if importlib.util.find_spec(f"stepwell.cli.{_name}"):
        _commands = importlib.import_module(f"stepwell.cli.{_name}").commands
        app.add_typer(_commands, name=None if _name == "operations" else _name)


def main() -> None:
    try:
        app()
    except StepwellError as error:
        err.print(printable(error), soft_wrap=True)
        sys.exit(1)
