"""What stands for a long conversation in JSON data, which is converted only where it is needed."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from stepwell.core.json.blocks import Block

T = TypeVar("T")


class Span:
    """A block as JSON. Spans of one `form` have the same text if their blocks have one name."""

    def __init__(
        self, block: Block, form: Hashable, convert: Callable[[], tuple[list[Any], bytes]]
    ) -> None:
        self._block, self._form, self._convert = block, form, convert
        self._result: tuple[list[Any], bytes] | None = None
        self.size: int = self.noted("size", lambda: len(self.text))

    @property
    def items(self) -> list[Any]:
        return self._converted()[0]

    @property
    def text(self) -> bytes:
        """Without brackets around it."""
        return self._converted()[1]

    def noted(self, topic: Hashable, work_out: Callable[[], T]) -> T:
        """A fact about its text, which is worked out once for all spans like it."""
        notes, key = self._block.notes, (self._form, topic)
        fact: T = notes[key] if key in notes else notes.setdefault(key, work_out())
        return fact

    def _converted(self) -> tuple[list[Any], bytes]:
        self._result = self._result or self._convert()
        return self._result


Group = Span | list[Any]


class Conversation:
    """Stands for a list. Each group but the last has `BLOCK` items."""

    def __init__(self, groups: list[Group]) -> None:
        self.groups = groups

    def items(self) -> list[Any]:
        return [
            it for each in self.groups for it in (each if isinstance(each, list) else each.items)
        ]
