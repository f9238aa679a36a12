"""The list that a step is repeated over."""

from collections.abc import Iterator, Sequence
from typing import Any

from stepwell.improve.extraction.inference.alignment import Column
from stepwell.improve.extraction.inference.arguments import Binder, Scope
from stepwell.improve.extraction.inference.folding import varying
from stepwell.improve.extraction.paths import Part, Path, at, key_of, places
from stepwell.improve.extraction.procedure import Source, Step, Value
from stepwell.improve.extraction.syntax import Names, reach

Items = dict[int, list[Any]]
"""By recording, one value for each call."""


def bind_loop(step: Step, column: Column, scope: Scope, binder: Binder, names: Names) -> None:
    """Gives the step its list, and the arguments that differ from one item to the next."""
    keys = list(dict.fromkeys(key for action in column.values() for key in varying(action.calls)))
    wanted = {k: {n: [c.arguments[k] for c in a.calls] for n, a in column.items()} for k in keys}
    item = names.new("item")
    for source, path in _lists(scope.sources, wanted[keys[0]]):
        items = {n: at(source.values[n], path) for n in column}
        inner = {key: _place_in_each(items, values) for key, values in wanted.items()}
        found = {key: place for key, place in inner.items() if place is not None}
        if len(found) == len(keys) and all(
            binder.is_public(None, path + p) for p in found.values()
        ):
            step.for_each = (item, Value(reach(source.code, path), source.origin))
            step.arguments |= {k: Value(reach(item, p), "each item") for k, p in found.items()}
            source.read |= {
                path if Part.KEYS in path else (*path, Part.EACH, *p) for p in found.values()
            }
            return

    fields = Names()
    field_of = {key: fields.new(binder.public(key)) for key in keys}
    records = {
        n: [{field_of[key]: call.arguments[key] for key in keys} for call in action.calls]
        for n, action in column.items()
    }
    is_plain = len(keys) == 1
    given = binder.input(
        f"{keys[0]}s" if is_plain else "items", wanted[keys[0]] if is_plain else records, scope
    )
    step.for_each = (item, given)
    for key in keys:
        step.arguments[key] = Value(
            item if is_plain else reach(item, (field_of[key],)), "each item"
        )


def _lists(sources: Sequence[Source], like: Items) -> Iterator[tuple[Source, Path]]:
    """The lists that have an item for each call, in every recording."""
    for source in reversed(sources):
        for path, _ in places(source.values[next(iter(like))]):
            if Part.EACH not in path and all(
                isinstance(found := at(source.values[n], path), list) and len(found) == len(values)
                for n, values in like.items()
            ):
                yield source, path


def _place_in_each(items: Items, wanted: Items) -> Path | None:
    for path, _ in places(next(iter(items.values()))[0]):
        column = (Part.EACH, *path)
        if all(key_of(at(items[n], column)) == key_of(values) for n, values in wanted.items()):
            return path
    return None
