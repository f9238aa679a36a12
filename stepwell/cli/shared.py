"""What the commands share: common options and the two forms of output."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from stepwell.config.printable import printable as printable
from stepwell.core.errors import InvalidInputError

T = TypeVar("T")

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON on stdout.")]

COLOURS = {"state": "cyan", "memory": "magenta", "knowledge": "green", "skill": "yellow"}

# Markup is off, so that users' text stays text. Style with `rich.text.Text`.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def say(text: object, style: str | None = None) -> None:
    """Print a line on stdout. The terminal wraps it, so that it can be copied whole."""
    out.print(printable(text), style=style, soft_wrap=True)


def warn(text: object, style: str | None = None) -> None:
    """Like `say`, on stderr."""
    err.print(printable(text), style=style, soft_wrap=True)


def print_indented(text: object, indent: int = 2) -> None:
    out.print(Padding(_as_text(text), (0, 0, 0, indent), expand=False))


def print_json(value: object) -> None:
    """In UTF-8 whatever the locale. Half a surrogate pair is written as its JSON escape."""
    text = json.dumps(to_jsonable_python(value, inf_nan_mode="null"), ensure_ascii=False)
    sys.stdout.flush()
    sys.stdout.buffer.write(f"{text}\n".encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()


def report(value: T, as_json: bool, show: str | Callable[[T], object]) -> None:
    """Print a command's result: as JSON, or else as `show` has it for a person."""
    if as_json:
        print_json(value)
    elif isinstance(show, str):
        say(show)
    else:
        show(value)


def print_table(
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    empty: str = "",
    *,
    whole: Sequence[str] = (),
) -> None:
    """The columns in `whole` are never folded, so that they can be copied."""
    table = Table(box=None, pad_edge=False, header_style="dim")
    for column in columns:
        table.add_column(column, overflow="fold", no_wrap=column in whole)
    for row in rows:
        table.add_row(*map(_as_text, row))
    out.print(table if table.row_count else empty)


def _as_text(value: object) -> Text:
    return value if isinstance(value, Text) else Text("" if value is None else printable(value))


def parse_json(option: str, text: str | None) -> Any:
    """Read an option that takes JSON, or `@FILE`. One that was not given is None."""
    if text is None:
        return None
    source: str | bytes = text
    if text.startswith("@"):
        try:
            # From bytes, the parser itself recognises UTF-16 and byte-order marks.
            source = Path(text[1:]).read_bytes()
        except OSError as error:
            raise InvalidInputError(
                f"{option}: cannot read {text[1:]}: {error.strerror}.", "Check the path."
            ) from None
    try:
        return json.loads(source)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(
            f"{option} is not valid JSON: {error}.",
            'Put keys and text in double quotes, as in \'{"order": "A1"}\' or \'"yes"\', or pass '
            "@FILE.",
        ) from None
