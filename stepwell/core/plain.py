"""Turning values into JSON data, and fingerprints of that data."""

import dataclasses
import hashlib
import json
import math
from collections import deque
from collections.abc import Callable, Mapping, Set
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from stepwell.config import limits
from stepwell.core.errors import InvalidInputError
from stepwell.core.json_text import to_json

_INTEGER_BOUND = 10**4300  # Python refuses to write a longer one as text.


def plain(value: object) -> Any:
    """JSON data for people to read. What has no such form shows as its type's name."""
    return _convert(value, _name_type, 0)


def strictly_plain(value: object, what: str, limit: int) -> Any:
    """JSON data that stands for `value` in full, within `limit` bytes."""

    def refuse(part: object) -> Any:
        shown = repr(part) if isinstance(part, float) else f"a {type(part).__name__}"
        raise InvalidInputError(
            f"{what} holds {shown}, which JSON cannot carry. "
            "Use text, finite numbers, booleans, lists, dicts or pydantic models."
        )

    data = _convert(value, refuse, 0)
    if (size := json_size(data)) > limit:
        raise InvalidInputError(
            f"{what} is {size:,} bytes as JSON, and the limit is {limit:,}. "
            "Keep large data elsewhere, and pass its address."
        )
    return data


def json_size(data: object) -> int:
    return len(to_json(data))


def fingerprint(*parts: object) -> str:
    """The same for equal data in any process, whatever the order of dict keys and sets."""
    canonical = json.dumps(plain(parts), sort_keys=True)
    return hashlib.blake2b(canonical.encode(), digest_size=12).hexdigest()


def _name_type(value: object) -> str:
    return repr(value) if isinstance(value, float) else f"<{type(value).__qualname__}>"


def _convert(value: Any, fallback: Callable[[object], Any], depth: int) -> Any:
    if depth > limits.NESTING:
        raise InvalidInputError(
            f"A value is nested more than {limits.NESTING} levels deep, or contains itself. "
            "Flatten it."
        )
    if value is None or type(value) is str:
        return value

    def inner(part: object) -> Any:
        return _convert(part, fallback, depth + 1)

    if type(value) is dict:  # Early, since the tests for abstract classes below are slow.
        return {str(inner(key)): inner(item) for key, item in value.items()}
    if isinstance(value, Enum):
        return inner(value.value)
    if isinstance(value, str):
        return value
    if isinstance(value, int | float):
        fits = math.isfinite(value) if isinstance(value, float) else abs(value) < _INTEGER_BOUND
        return value if fits else fallback(value)
    if isinstance(value, list | tuple | deque):
        return [inner(item) for item in value]
    if isinstance(value, Set):
        return sorted(map(inner, value), key=repr)
    if (fields := value if isinstance(value, Mapping) else declared_fields(value)) is not None:
        return {str(inner(key)): inner(item) for key, item in fields.items()}
    return _scalar(value, fallback)


def declared_fields(value: Any) -> dict[str, Any] | None:
    """Of a pydantic model or a dataclass."""
    if isinstance(value, BaseModel):
        # Field by field, since a dump would put sets in an order that differs between processes.
        return dict(BaseModel.__iter__(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None


def _scalar(value: Any, fallback: Callable[[object], Any]) -> Any:
    kind = type(value)
    if hasattr(kind, "__array_interface__") and hasattr(kind, "tolist"):
        return _convert(value.tolist(), fallback, 0)
    if hasattr(kind, "__next__"):  # Reading an iterator would use it up.
        return fallback(value)
    if hasattr(kind, "get_secret_value"):  # Its JSON is a row of stars, which would pass for it.
        return fallback(value)
    if hasattr(kind, "__getattr__"):  # Pydantic would probe it, and a proxy would act on that.
        return fallback(value)
    try:
        return to_jsonable_python(value, bytes_mode="base64")
    except PydanticSerializationError:
        return fallback(value)
