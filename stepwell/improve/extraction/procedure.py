"""What the recordings have in common, ready to be written out as code and as prose."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from stepwell.improve.extraction.paths import Path, key_of, places


class Value(NamedTuple):
    code: str
    origin: str | None = None
    """In words, unless it is a constant."""
    only_if: str | None = None
    """The test for passing an argument that may be left out."""


@dataclass(eq=False)
class Source:
    """Something that a later step can read: an input, a result or an error."""

    name: str
    origin: str
    values: dict[int, Any]
    """By recording."""
    is_error: bool = False
    read: set[Path] = field(default_factory=set)

    @property
    def code(self) -> str:
        return f"{self.name}.result" if self.is_error else self.name

    def paths_to(self, recording: int, value: Any) -> list[Path]:
        if recording not in self._indexes:
            index = self._indexes[recording] = {}
            for path, inner in places(self.values[recording]):
                index.setdefault(key_of(inner), []).append(path)
        return self._indexes[recording].get(key_of(value), [])

    @cached_property
    def _indexes(self) -> dict[int, dict[str, list[Path]]]:
        return {}


@dataclass
class Input:
    name: str
    wanted_name: str
    values: dict[int, Any]
    is_required: bool


@dataclass
class Step:
    tool: str
    arguments: dict[str, Value]
    result: Source
    for_each: tuple[str, Value] | None = None
    """The name of an item, and the list."""
    until: str | None = None
    error: Source | None = None
    fixes: list["Fix"] = field(default_factory=list)
    slips: list[str] = field(default_factory=list)
    """The errors that came of a wrong argument."""


@dataclass
class Fix:
    phrase: str
    """What the error says. Without one, any error of the tool is meant."""
    steps: list["Step | Decision"]
    retry: Step | None
    """Without one, the work went on in spite of the error."""
    times: int

    def only_waits(self, failed: Step) -> bool:
        """Whether nothing was changed before the next try, so that it was time that helped."""
        return (
            not self.steps and self.retry is not None and self.retry.arguments == failed.arguments
        )


@dataclass
class Decision:
    condition: str
    steps: list["Step | Decision"]
    times: int
    out_of: int
    is_two_way: bool
    otherwise: list["Step | Decision"] = field(default_factory=list)


@dataclass
class Procedure:
    steps: list[Step | Decision]
    inputs: list[Input]
    notes: list[str]
    """What a reviewer should look at."""


def all_steps(steps: Sequence[Step | Decision]) -> Iterator[Step]:
    for step in steps:
        if isinstance(step, Decision):
            yield from all_steps([*step.steps, *step.otherwise])
        else:
            yield step
            for fix in step.fixes:
                yield from all_steps([*fix.steps, *filter(None, [fix.retry])])
