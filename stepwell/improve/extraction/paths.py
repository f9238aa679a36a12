"""Places inside a JSON value."""

import json
from collections import deque
from collections.abc import Collection, Iterator
from enum import Enum
from itertools import islice
from typing import Any


class Part(Enum):
    EACH = "every item of a list"
    KEYS = "the keys of an object"
    TRUTH = "whether a value is empty"


Path = tuple[str | int | Part, ...]

MISSING: Any = object()

_PLACES = 2000
_DEPTH = 6


def key_of(value: Any) -> str:
    """A text that is equal for equal data. Unlike `==`, it tells True from 1."""
    return json.dumps(value, sort_keys=True, default=id)


def places(value: Any) -> Iterator[tuple[Path, Any]]:
    """The places in a value: shallow ones first, and no more than a reader could want."""
    return islice(_places(value), _PLACES)


def _places(root: Any) -> Iterator[tuple[Path, Any]]:
    pending: deque[tuple[Path, Any]] = deque([((), root)])
    while pending:
        path, value = pending.popleft()
        yield path, value
        if len(path) == _DEPTH or not value or not isinstance(value, dict | list):
            continue
        if isinstance(value, dict):
            yield (*path, Part.KEYS), list(value)
        elif isinstance(value[0], dict):
            for key in islice(value[0], 50):
                if (column := at(value, (Part.EACH, key))) is not MISSING:
                    yield (*path, Part.EACH, key), column
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        pending.extend(((*path, key), inner) for key, inner in islice(parts, _PLACES))


def at(value: Any, path: Path) -> Any:
    if not path:
        return value
    head, rest = path[0], path[1:]
    if isinstance(value, dict):
        return list(value) if head is Part.KEYS else at(value.get(head, MISSING), rest)
    if isinstance(value, list) and head is Part.EACH:
        column = [at(item, rest) for item in value]
        return MISSING if any(item is MISSING for item in column) else column
    if isinstance(value, list) and isinstance(head, int) and head < len(value):
        return at(value[head], rest)
    return MISSING


def last_name(path: Path) -> str:
    return next((part for part in reversed(path) if isinstance(part, str)), "")


def pruned(value: Any, paths: Collection[Path]) -> Any:
    """Only what lies at these paths. The rest of a result is not a case's business."""
    if () in paths:
        return value

    def below(*heads: str | int | Part) -> list[Path]:
        return [path[1:] for path in paths if path[0] in heads]

    kept: Any = None
    if isinstance(value, dict):
        kept = {k: pruned(v, below(k)) for k, v in value.items() if below(k, Part.KEYS)}
    elif isinstance(value, list) and set(paths) - {(Part.TRUTH,)}:
        kept = [pruned(item, below(index, Part.EACH)) for index, item in enumerate(value)]
    if below(Part.TRUTH) and not kept:
        return value and True
    return kept if paths else None
