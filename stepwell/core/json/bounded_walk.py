"""Turning a value into JSON data, in time and memory that a limit on its size bounds."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from stepwell.config import limits
from stepwell.core.json.json_text import to_json

_MEMBERS_WORTH_REMEMBERING = 32


@dataclass(slots=True)
class _Converted:
    value: object
    """Held, so that no other object gets its id."""
    data: Any
    size: int | None = None


class BoundedWalk(ABC):
    """A walk that counts the bytes of the JSON, and stops as soon as they pass `limit`.

    A value that holds another many times over, as YAML's aliases make it, is small in memory and
    vast as text. So what is met again is counted again, and converted once.
    """

    def __init__(self, limit: int) -> None:
        self.least_bytes = 0
        self._limit = limit
        self._members = 0
        self._repeated_bytes = 0
        self._converted: dict[tuple[int, int], _Converted] = {}

    def count(self, size: int, members: int = 0) -> None:
        self._members += members
        self.least_bytes += size
        if self.least_bytes > self._limit:
            raise self._too_large(self._limit)

    def check_room(self, size: int) -> None:
        """Raise unless there is room for something that will count for at least `size`."""
        if self.least_bytes + size > self._limit:
            raise self._too_large(self._limit)

    def container(self, value: Any, depth: int) -> Any:
        if self._converted and (earlier := self._converted.get((id(value), depth))):
            return self._again(earlier)
        before = self._members
        data = self._convert_container(value, depth)
        if self._members - before > _MEMBERS_WORTH_REMEMBERING:
            self._converted[id(value), depth] = _Converted(value, data)
        return data

    def _again(self, earlier: _Converted) -> Any:
        earlier.size = earlier.size or len(to_json(earlier.data))
        self.count(earlier.size, _MEMBERS_WORTH_REMEMBERING)
        self._repeated_bytes += earlier.size
        if self._repeated_bytes > limits.VALUE_BYTES:
            raise self._too_large(limits.VALUE_BYTES)
        return earlier.data

    @abstractmethod
    def _convert_container(self, value: Any, depth: int) -> Any: ...

    @abstractmethod
    def _too_large(self, limit: int) -> Exception: ...
