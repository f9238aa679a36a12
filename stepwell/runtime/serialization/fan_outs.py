"""The stored form of `Send`s that are too large unless what they share is written once.

    {"$": "Sends", "v": [<each Send>]}

Inside it, `{"$": "shared", "v": [<number>, <value>]}` is a value where it first occurs, and
`{"$": "shared", "v": [<number>]}` is the same object again.
"""

from collections.abc import Callable, Container
from typing import Any

from langgraph.types import Send

_SENDS, _SHARED = "Sends", "shared"
_START = b'{"$":"%b"' % _SENDS.encode()

Restore = Callable[[dict[str, Any]], Any]


def is_fan_out(value: object) -> bool:
    return type(value) is list and {*map(type, value)} == {Send}


def factored(sends: list[Any], repeated: Container[int]) -> dict[str, Any]:
    """`sends` is JSON data, in which the objects with the ids `repeated` occur several times."""
    numbers: dict[int, int] = {}

    def written(data: Any) -> Any:
        if id(data) in numbers:
            return {"$": _SHARED, "v": [numbers[id(data)]]}
        inside = data
        if type(data) is list:
            inside = list(map(written, data))
        elif type(data) is dict:
            inside = dict(zip(data, map(written, data.values()), strict=True))
        if id(data) not in repeated:
            return inside
        return {"$": _SHARED, "v": [numbers.setdefault(id(data), len(numbers)), inside]}

    return {"$": _SENDS, "v": written(sends)}


def restoring(text: bytes, restore: Restore) -> Restore:
    """The hook with which to parse `text`, given that for any other value."""
    if not text.startswith(_START):
        return restore
    shared: dict[int, Any] = {}

    def hook(fields: dict[str, Any]) -> Any:
        name = fields.get("$")
        if name == _SHARED:
            number, *first = fields["v"]
            return shared.setdefault(number, *first)
        return fields["v"] if name == _SENDS else restore(fields)

    return hook
