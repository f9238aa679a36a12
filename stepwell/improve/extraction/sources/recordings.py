"""What was asked for, and the calls that did it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from stepwell.core.json.tool_results import parsed
from stepwell.improve.extraction.paths import key_of
from stepwell.improve.redaction import Redaction

MOST_CALLS = 200
MOST_RECORDINGS = 50

SCRIPTS = "run_script"
COMMANDS = frozenset({"command", "cmd", "sql", "script", "code", "shell"})
"""The names of arguments whose text is run."""


@dataclass(frozen=True, eq=False)
class Call:
    tool: str
    arguments: dict[str, Any]
    text: str
    """The result, or the error."""
    failed: bool = False
    was_confirmed: bool = False
    """The assistant had stopped to ask, and the user had agreed."""

    @property
    def callee(self) -> str:
        """What was called. Each script is a tool of its own."""
        return f"{self.tool} {self.arguments.get('path')}" if self.tool == SCRIPTS else self.tool

    @cached_property
    def value(self) -> Any:
        return parsed(self.text)

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(key_of(self.arguments).split())


@dataclass(frozen=True)
class Recording:
    source: str
    """For messages only: a draft never names where it came from."""
    said: list[str]
    """The user's messages, of which the first is the request."""
    calls: list[Call]
    user: str | None = None

    @property
    def request(self) -> str:
        return "".join(self.said[:1])


def redaction_for(recordings: Sequence[Recording]) -> Redaction:
    recorded = [[each.said, [(c.arguments, c.value) for c in each.calls]] for each in recordings]
    return Redaction(recorded, known=[each.user for each in recordings if each.user])
