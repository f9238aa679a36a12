"""The stored form of `Send`s that are too large unless what recurs in them is written once.

    {"$": "Sends", "v": [<entry>, <entry>, ..., <the list of Sends>]}

An entry is a list, a dict or a long string. Inside one, `[<number>]` stands for an earlier entry.
Values are matched by what they hold, since a pause or a crash turns one object into many copies.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from langgraph.types import Send

from stepwell.graphs.private_api.sends import SharedSend

START = b'{"$":"Sends"'
_LONG_STRING = 64

Restore = Callable[[dict[str, Any]], Any]


def is_fan_out(value: object) -> bool:
    return type(value) is list and bool(value) and {*map(type, value)} <= {Send, SharedSend}


class Table:
    """Takes the JSON data of one `Send` after another."""

    def __init__(self) -> None:
        self.least_bytes = 0
        self._entries: list[Any] = []
        self._sends: list[Any] = []
        self._by_content: dict[Hashable, list[int]] = {}
        self._by_id: dict[int, tuple[object, list[int]]] = {}

    def add(self, send: Any) -> None:
        self._sends.append(self._member(send))

    def stored(self) -> dict[str, Any]:
        return {"$": "Sends", "v": [*self._entries, self._sends]}

    def _member(self, data: Any) -> Any:
        kind = type(data)
        if kind is str and len(data) >= _LONG_STRING:
            return self._reference(data, data, len(data))
        if (kind is not list and kind is not dict) or not data:
            return data
        if id(data) not in self._by_id:
            members = list(map(self._member, data if kind is list else data.values()))
            entry = members if kind is list else dict(zip(data, members, strict=True))
            text = repr(entry)  # Unlike `==`, it tells 1 from True, and one order from another.
            self._by_id[id(data)] = data, self._reference((text,), entry, len(members))
        return self._by_id[id(data)][1]

    def _reference(self, content: Hashable, entry: Any, size: int) -> list[int]:
        if content not in self._by_content:
            self._by_content[content] = [len(self._entries)]
            self._entries.append(entry)
            self.least_bytes += size
        return self._by_content[content]


def restored(stored: dict[str, Any], restore: Restore) -> list[SharedSend]:
    """`restore` gives the value that a dict of JSON stands for."""
    *entries, sends = stored["v"]
    shared: list[Any] = []
    for entry in entries:
        shared.append(_built(entry, shared.__getitem__, restore))
    return [SharedSend(shared[at], partial(_unshared, entries, restore, at)) for (at,) in sends]


def _unshared(entries: list[Any], restore: Restore, at: int) -> Any:
    return _built(entries[at], partial(_unshared, entries, restore), restore)


def _built(entry: Any, value_at: Callable[[int], Any], restore: Restore) -> Any:
    if type(entry) is str:
        return entry
    members = []
    for it in entry if type(entry) is list else entry.values():
        if (kind := type(it)) is list or kind is dict:
            members.append(value_at(it[0]) if it else kind())
        else:
            members.append(it)
    return members if type(entry) is list else restore(dict(zip(entry, members, strict=True)))
