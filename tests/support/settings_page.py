"""Writes the table in docs/reference/settings.md from the docstrings of the settings."""

import ast
import inspect
from itertools import pairwise
from pathlib import Path

from pydantic_core import to_json

from stepwell.config.settings import Settings

PAGE = Path(__file__).parents[2] / "docs/reference/settings.md"
HEADING = "## Every setting\n"
TITLES = {
    "settings": "Runs and services",
    "server": "The HTTP server",
    "webhooks": "Webhooks",
    "memory": "The memory service",
    "knowledge": "Knowledge",
    "library": "The library",
    "models": "Models and tools",
}


def groups():
    """Each class of settings by its title, with what its own settings mean."""
    for group in Settings.__mro__:
        if group.__module__.startswith("stepwell."):
            [definition] = ast.parse(inspect.getsource(group)).body
            meanings = {
                field.target.id: " ".join(after.value.value.split())
                for field, after in pairwise(definition.body)
                if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
            }
            yield TITLES[group.__module__.rpartition(".")[2]], meanings


def descriptions():
    return {name: meaning for _, meanings in groups() for name, meaning in meanings.items()}


def refreshed():
    lines = [HEADING]
    for title, meanings in groups():
        lines += [f"### {title}\n", "| Setting | Default | Meaning |", "|---|---|---|"]
        for name, meaning in meanings.items():
            default = Settings.model_fields[name].get_default(call_default_factory=True)
            shown = "" if default is None else f"`{to_json(default).decode()}`"
            lines.append(f"| `{name}` | {shown} | {meaning.replace('|', '&#124;')} |")
        lines.append("")
    return PAGE.read_text("utf-8").partition(HEADING)[0] + "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(refreshed(), "utf-8")
