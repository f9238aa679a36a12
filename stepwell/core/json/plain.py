"""JSON data: making it from any value within a limit on its size, and its text and fingerprint."""

import copy
import dataclasses
import hashlib
import json
import math
from abc import ABC, abstractmethod
from base64 import b64encode
from collections import deque
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, Self

import pydantic_core
from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from stepwell.config import limits
from stepwell.core.errors import InvalidInputError
from stepwell.core.json.blocks import BLOCK, Block, in_blocks, is_conversation
from stepwell.core.json.spans import Conversation, Group, Span

_INTEGER_BOUND = 10**4300  # Python refuses to write a longer one as text.
_NOT_TO_BE_READ = (
    "__next__",  # Reading an iterator would use it up.
    "get_secret_value",  # Its JSON is a row of stars, which would pass for it.
    "__getattr__",  # Pydantic would probe it, and a proxy would act on that.
)


def to_json(data: Any) -> bytes:
    """The text of data that is already plain. Any str survives, and so does any number."""
    return _written(data, _in_full)


def from_json(text: bytes, **options: Any) -> Any:
    return json.loads(text.decode(errors="surrogatepass"), **options)


class Json(NamedTuple):
    """Plain data, and what can be said of its text without converting any span."""

    data: Any
    text: bytes | None
    """None if it holds a `Conversation`."""
    size: int
    spans: list[Span]

    @classmethod
    def of(cls, data: Any) -> Self:
        met: list[Conversation] = []

        def outline(value: object) -> list[Any]:
            met.append(conversation := _as_conversation(value))
            groups = (each if isinstance(each, list) else [0] for each in conversation.groups)
            return [item for group in groups for item in group]

        text = _written(data, outline, met.clear)
        if not met:
            return cls(data, text, len(text), [])
        spans = [each for it in met for each in it.groups if isinstance(each, Span)]
        return cls(data, None, len(text) + sum(span.size - 1 for span in spans), spans)


def _written(
    data: Any, stand_in: Callable[[object], Any], start_again: Callable[[], None] = lambda: None
) -> bytes:
    try:
        # Four to ten times as fast as the standard library.
        return pydantic_core.to_json(data, fallback=stand_in)
    except PydanticSerializationError:  # It refuses surrogates, and deep nesting.
        start_again()
        text = json.dumps(
            data, ensure_ascii=False, check_circular=False, separators=(",", ":"), default=stand_in
        )
        return text.encode(errors="surrogatepass")


def _in_full(value: object) -> list[Any]:
    return _as_conversation(value).items()


def _as_conversation(value: object) -> Conversation:
    if not isinstance(value, Conversation):
        raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")
    return value


@dataclass(slots=True)
class Converted:
    value: object
    """Held, so that no other object gets its id."""
    data: Any
    size: int | None = None


class BoundedWalk(ABC):
    """A walk that counts the bytes of the JSON, and stops as soon as they pass `limit`.

    A value that holds another many times over, as YAML's aliases make it, is small in memory and
    vast as text. So what is met again is counted again, and converted once.

    A walk that `defers` gives a `Conversation` for a long list of messages.
    """

    _members_worth_remembering = 32

    def __init__(self, limit: int, *, defers: bool = False) -> None:
        self.least_bytes = 0
        self._defers = defers
        self._limit = limit
        self._members = 0
        self._repeated_bytes = 0
        self._converted: dict[tuple[int, int], Converted] = {}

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
        if self._defers and type(value) is list and is_conversation(value):
            data: Any = self._conversation(value, depth)
        else:
            data = self._convert_container(value, depth)
        if self._members - before >= self._members_worth_remembering:
            self._converted[id(value), depth] = Converted(value, data)
        return data

    def _conversation(self, items: list[Any], depth: int) -> Conversation:
        groups: list[Group] = []
        for each in in_blocks(items):
            if isinstance(each, Block):
                groups.append(self._span(each, depth))
            else:
                groups.append(self._convert_container(each, depth))
        return Conversation(groups)

    def _span(self, block: Block, depth: int) -> Span:
        walk = copy.copy(self)  # The span may outlive this walk, and be read in another thread.
        BoundedWalk.__init__(walk, self._limit)

        def convert() -> tuple[list[Any], bytes]:
            items = walk._convert_container(block.messages(), depth)
            walk.count(0)
            return items, to_json(items)[1:-1]

        span = Span(block, (type(self), depth), convert)
        self.count(span.size, BLOCK)
        return span

    def _again(self, earlier: Converted) -> Any:
        earlier.size = earlier.size or json_size(earlier.data)
        self.count(earlier.size, self._members_worth_remembering)
        self._repeated_bytes += earlier.size
        if self._repeated_bytes > limits.VALUE_BYTES:
            raise self._too_large(limits.VALUE_BYTES)
        return earlier.data

    @abstractmethod
    def _convert_container(self, value: Any, depth: int) -> Any: ...

    @abstractmethod
    def _too_large(self, limit: int) -> Exception: ...


def plain(value: object, what: str = "A value", limit: int = limits.STATE_BYTES) -> Any:
    """JSON data for people to read. What has no such form shows as its type's name.

    It is refused once it is sure to take more than `limit` bytes.
    """
    return _Walk(_name_type, what, limit).whole(value)


def snapshot(value: object) -> Any:
    """As `plain`, for data that is to be stored. Only this module and `Payloads` can read it.

    It takes little time for the parts of a conversation that this process has met before.
    """
    return _Walk(_name_type, "A value", limits.STATE_BYTES, defers=True).whole(value)


def strictly_plain(value: object, what: str, limit: int) -> Any:
    """JSON data that stands for `value` in full, within `limit` bytes."""

    def refuse(part: object) -> Any:
        shown = repr(part) if isinstance(part, float) else f"a {type(part).__name__}"
        raise InvalidInputError(
            f"{what} holds {shown}, which JSON cannot carry.",
            "Use text, finite numbers, booleans, lists, dicts or pydantic models.",
        )

    data = _Walk(refuse, what, limit).whole(value)
    if json_size(data) > limit:
        raise _too_large(what, limit)
    return data


def url_safe(value: object) -> Any:
    """As `plain`, with bytes in the alphabet that stored digests and release 0.1.0 have."""
    return _Walk(_name_type, "A value", limits.STATE_BYTES, b"-_").whole(value)


def check_size(value: object, what: str, limit: int) -> None:
    """Refuse a vast value before it reaches code that would walk it without counting."""
    plain(value, what, limit)


def json_size(data: object) -> int:
    return Json.of(data).size


def fingerprint(*parts: object) -> str:
    """A digest that equal data shares in any process, whatever the order of keys and sets."""
    canonical = json.dumps(url_safe(parts), sort_keys=True)
    return hashlib.blake2b(canonical.encode(), digest_size=12).hexdigest()


def _name_type(value: object) -> str:
    return repr(value) if isinstance(value, float) else f"<{type(value).__qualname__}>"


def _too_large(what: str, limit: int) -> InvalidInputError:
    return InvalidInputError(
        f"{what} is too large as JSON: the limit is {limit:,} bytes.",
        "Keep large data elsewhere, and pass its address.",
    )


class _Walk(BoundedWalk):
    def __init__(
        self,
        fallback: Callable[[object], Any],
        what: str,
        limit: int,
        altchars: bytes = b"+/",
        *,
        defers: bool = False,
    ) -> None:
        super().__init__(limit, defers=defers)
        self._fallback, self._what, self._altchars = fallback, what, altchars

    def whole(self, value: object) -> Any:
        data = self._convert(value, 0)
        self.count(0)
        return data

    def _convert(self, value: Any, depth: int) -> Any:
        if depth > limits.NESTING:
            raise InvalidInputError(
                f"A value is nested more than {limits.NESTING} levels deep, or contains itself.",
                "Flatten it.",
            )
        kind = type(value)
        if kind is str:
            self.least_bytes += len(value)
            return value
        if value is None or kind is bool:
            return value
        if kind is dict or kind is list:  # Early, since the tests below are slow.
            return self.container(value, depth) if value else kind()
        if isinstance(value, Enum):
            return self._convert(value.value, depth + 1)
        if isinstance(value, int | float):
            fits = math.isfinite(value) if isinstance(value, float) else abs(value) < _INTEGER_BOUND
            return value if fits else self._fallback(value)
        return self.container(value, depth)

    def _convert_container(self, value: Any, depth: int) -> Any:
        convert, below = self._convert, depth + 1
        if type(value) is dict:
            fields: Mapping[Any, Any] | None = value
        elif isinstance(value, list | tuple | deque | Set):
            self.count(len(value), len(value))
            items = [convert(item, below) for item in value]
            if not isinstance(value, Set):
                return items
            self.count(0)  # Sorting writes each item out.
            return sorted(items, key=repr)
        elif type(value) is Conversation:
            return self._convert_container(value.items(), depth)
        else:
            fields = value if isinstance(value, Mapping) else declared_fields(value)
        if fields is None:
            return self._scalar(value)
        data = {str(convert(key, below)): convert(item, below) for key, item in fields.items()}
        self.count(4 * len(data), len(data))
        return data

    def _scalar(self, value: Any) -> Any:
        kind = type(value)
        if hasattr(kind, "__array_interface__") and hasattr(kind, "tolist"):
            self.check_room(2 * getattr(value, "size", 0))  # A view can outgrow its memory.
            return self._convert(value.tolist(), 0)
        if isinstance(value, bytes | bytearray):
            self.count(len(value) * 4 // 3)
            return b64encode(value, self._altchars).decode()
        is_text = isinstance(value, str)
        if not is_text and any(hasattr(kind, name) for name in _NOT_TO_BE_READ):
            return self._fallback(value)
        try:
            data = value if is_text else to_jsonable_python(value, bytes_mode="base64")
        except PydanticSerializationError:
            return self._fallback(value)
        self.count(len(data) if isinstance(data, str) else 0)
        return data

    def _too_large(self, limit: int) -> Exception:
        return _too_large(self._what, limit)


def declared_fields(value: Any) -> dict[str, Any] | None:
    """The fields of a pydantic model or a dataclass, or else None."""
    if isinstance(value, BaseModel):
        # Field by field, since a dump would put sets in an order that differs between processes.
        fields = {name: it for name, it in vars(value).items() if not name.startswith("_")}
        return fields | value.__pydantic_extra__ if value.__pydantic_extra__ else fields
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None
