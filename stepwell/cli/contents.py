"""What `--help` shows: the commands by what one has come to do, and each option's form."""

import re
from collections.abc import Iterator
from typing import Any

from typer.core import TyperGroup

_SECTIONS = {
    "Start here": ("demo", "init", "dev"),
    "Run skills": ("run", "runs", "schedules"),
    "Skills, knowledge and memory": ("skills", "knowledge", "memory", "erase"),
    "Improve": ("eval", "advise", "tune"),
    "Operate": ("worker", "serve", "keys", "doctor", "backup", "restore", "down"),
}


class Contents(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        listed: dict[str, Any] = {}
        for section, names in _SECTIONS.items():
            for name in names:
                listed[name] = self.commands[name]
                listed[name].rich_help_panel = section
        self.commands = listed | dict(self.commands)
        for command in _with_descendants(self):
            for parameter in command.get_params(command.context_class(command)):
                _label(parameter)


def _with_descendants(command: Any) -> Iterator[Any]:
    yield command
    for child in getattr(command, "commands", {}).values():
        yield from _with_descendants(child)


def _label(parameter: Any) -> None:
    """Typer shows Python's types, but a flag takes no `<bool>`, and a repeated option no list."""
    if parameter.param_type_name == "argument":  # Typer adds its own brackets and dots.
        parameter.metavar = (parameter.metavar or parameter.name.upper()).strip("[].")
    elif parameter.is_flag:
        parameter.metavar = ""
    elif parameter.multiple and parameter.metavar is None:
        parameter.metavar = re.sub(r"list\[(.*)\]", r"\1", parameter.display_type(None)).lower()
