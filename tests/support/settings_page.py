"""Writes the table in docs/settings.md from the docstrings of the settings."""

import ast
import inspect
from itertools import pairwise
from pathlib import Path

from pydantic_core import to_json

from stepwell.config.settings import Settings

PAGE = Path(__file__).parents[2] / "docs/settings.md"
HEADING = "## Every setting\n"


def descriptions():
    found = {}
    for group in Settings.__mro__:
        if group.__module__.startswith("stepwell."):
            [definition] = ast.parse(inspect.getsource(group)).body
            for field, after in pairwise(definition.body):
                if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                    found[field.target.id] = " ".join(after.value.value.split())
    return found


def refreshed():
    rows = ["| Setting | Default | Meaning |", "|---|---|---|"]
    for name, meaning in descriptions().items():
        default = Settings.model_fields[name].get_default(call_default_factory=True)
        shown = "" if default is None else f"`{to_json(default).decode()}`"
        rows.append(f"| `{name}` | {shown} | {meaning.replace('|', '&#124;')} |")
    return PAGE.read_text("utf-8").partition(HEADING)[0] + "\n".join([HEADING, *rows, ""])


if __name__ == "__main__":
    PAGE.write_text(refreshed(), "utf-8")
