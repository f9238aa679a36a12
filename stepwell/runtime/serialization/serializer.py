"""State as JSON, and strictly back.

What JSON cannot hold is written as `{"$": <name>, "v": <simpler value>}`. Reading looks the name up
in an allow-list, and nowhere else.
"""

import sys
from collections.abc import Iterable
from enum import Enum
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Send
from pydantic import ValidationError

from stepwell.config import limits
from stepwell.core.errors import InvalidInputError, SkillError
from stepwell.core.json.plain import BoundedWalk, Json, from_json, to_json
from stepwell.core.secrets import masked
from stepwell.graphs.private_api.sends import SharedSend
from stepwell.runtime.serialization import fan_outs
from stepwell.runtime.serialization.classes import (
    BUILT_IN,
    AllowList,
    RefusedClassError,
    shown_name,
    stored_name,
)
from stepwell.runtime.serialization.encryption import Cipher
from stepwell.runtime.serialization.pieces import FORMAT
from stepwell.runtime.serialization.values import ARRAY, ARRAY_SCALAR, Form

MAX_BYTES = limits.VALUE_BYTES
MAX_DEPTH = 128

_TYPE = f"stepwell{FORMAT}"
_NAME, _VALUE = "$", "v"
_ERROR_CHARACTERS = 10_000
_LARGEST_INT = 2**64
_CONTAINER_LIBRARIES = ("langchain", "langgraph")


class StateSerializer(SerializerProtocol):
    """Writes only what it can read back, and reads only what the allow-list names.

    `package` is the module that holds the running version of the skill.
    """

    def __init__(
        self, cipher: Cipher, *, package: str | None = None, allowed: Iterable[type] = ()
    ) -> None:
        self.cipher = cipher
        self._allow_list = AllowList(package, allowed)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return _TYPE, self.cipher.seal(self.text_of(obj))

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, sealed = data
        if kind != _TYPE:
            raise InvalidInputError(
                f"A stored value is in format '{kind}', and this Stepwell reads only '{_TYPE}'.",
                "If a newer Stepwell wrote it, upgrade this one.",
            )
        return self.decode(self.cipher.open(sealed))

    def encode(self, value: Any, *, defers: bool = False) -> Json:
        """With `defers`, a block of messages that this process has met is not encoded again."""
        try:
            return self._encode(value, _Walk(self._allow_list, defers=defers))
        except _TooBigError:
            if not fan_outs.is_fan_out(value):
                raise
        return self._encode(value, _FanOutWalk(self._allow_list))

    def _encode(self, value: Any, walk: "_Walk") -> Json:
        try:
            plain = walk.whole(value)
            encoded = Json.of(plain)
        except RecursionError:
            raise _too_deep() from None
        if encoded.size > MAX_BYTES:
            raise _too_big()
        if walk.met_own_class:
            self._try_reading(encoded.text or to_json(plain))
        return encoded

    def text_of(self, value: Any) -> bytes:
        encoded = self.encode(value)
        return encoded.text or to_json(encoded.data)

    def decode(self, text: bytes) -> Any:
        try:
            return self._read(text)
        except _RestoreError as error:
            raise SkillError(
                f"Stored state holds a {error.name}, which cannot be restored: {error.reason}.",
                "Use the version of the skill that wrote it, or publish one in which the class "
                "accepts the stored fields.",
            ) from error.__cause__

    def _try_reading(self, text: bytes) -> None:
        try:
            self._read(text)
        except _RestoreError as error:
            raise SkillError(
                f"A {error.name} cannot be stored, since it could not be read back: "
                f"{error.reason}. The class must accept the values of its own fields."
            ) from error.__cause__

    def _read(self, text: bytes) -> Any:
        if text.startswith(fan_outs.START):
            return fan_outs.restored(from_json(text), self._restore)
        return from_json(text, object_hook=self._restore)

    def _restore(self, fields: dict[str, Any]) -> Any:
        if _NAME not in fields:
            return fields
        name = str(fields[_NAME])
        try:
            return self._allow_list.form_named(name).restore(fields[_VALUE])
        except Exception as error:  # A skill's validators may raise anything.
            raise _RestoreError(name, error) from error


class _TooBigError(SkillError):
    pass


class _RestoreError(Exception):
    def __init__(self, name: str, cause: Exception) -> None:
        self.name = shown_name(name)
        if isinstance(cause, ValidationError):  # Its own message would quote the state.
            self.reason = "; ".join(
                f"{'.'.join(map(str, problem['loc'])) or 'value'}: {problem['msg']}"
                for problem in cause.errors()[:5]
            )
        else:
            self.reason = str(cause).rstrip(".") or type(cause).__name__


class _Walk(BoundedWalk):
    """Flattens one value, and stops as soon as it is known to be past a limit."""

    def __init__(self, allow_list: AllowList, *, defers: bool = False) -> None:
        super().__init__(MAX_BYTES, defers=defers)
        self._allow_list = allow_list
        self.met_own_class = False

    def whole(self, value: Any) -> Any:
        plain = self.flatten(value, depth=1)
        self.count(0)
        return plain

    def flatten(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            self.least_bytes += len(value)
            return value
        if value is None or kind is bool or kind is float:
            return value
        if kind is int and -_LARGEST_INT <= value <= _LARGEST_INT:
            return value
        if (kind is dict or kind is list) and not value:
            return kind()
        if depth > MAX_DEPTH:
            raise _too_deep()
        return self.container(value, depth + 1)

    def _convert_container(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is list:
            self.count(2 * len(value), len(value))
            return [self.flatten(item, depth) for item in value]
        if kind is dict and _NAME not in value and {*map(type, value)} == {str}:
            self.count(sum(map(len, value)), len(value))
            return {key: self.flatten(item, depth) for key, item in value.items()}
        try:
            form = BUILT_IN.get(kind) or self._other_form(value)
            simpler = form.reduce(value) if form else _as_built_in(value)
        except ValueError as error:
            raise _unstorable(kind, error) from None
        plain = self.flatten(simpler, depth - 1)
        return {_NAME: form.name, _VALUE: plain} if form else plain

    def _other_form(self, value: Any) -> Form | None:
        """The form of a value whose type is not built in, or None if a built-in value will do."""
        kind = type(value)
        if kind is SharedSend:
            return BUILT_IN[Send]
        if numpy := sys.modules.get("numpy"):
            if kind is getattr(numpy, "ndarray", None):
                self.check_room(value.nbytes)  # A view can outgrow its memory.
                return ARRAY
            if isinstance(value, getattr(numpy, "generic", ())):
                return ARRAY_SCALAR
        if isinstance(value, str | int | float | BaseException) and not isinstance(value, Enum):
            return None
        if isinstance(value, dict | list) and kind.__module__.startswith(_CONTAINER_LIBRARIES):
            return None
        self.met_own_class = True
        return self._allow_list.form_of(kind)

    def _too_large(self, limit: int) -> Exception:
        return _too_big()


class _FanOutWalk(_Walk):
    """Flattens a list of `Send`s, in which a value that recurs counts once.

    Each `Send` is a step's input. So each is also held to the limit alone, with all its repeats.
    """

    _members_worth_remembering = 0

    def whole(self, value: Any) -> Any:
        table = fan_outs.Table()
        for send in value:
            self.least_bytes = self._repeated_bytes = 0
            table.add(super().whole(send))
            if table.least_bytes > MAX_BYTES:
                raise _too_big()
        return table.stored()


def _as_built_in(value: Any) -> Any:
    if isinstance(value, BaseException):
        return _describe(value)
    if isinstance(value, str):
        return str.__str__(value)
    kind: type = next(kind for kind in (int, float, dict, list) if isinstance(value, kind))
    return kind(value)


def _describe(error: BaseException) -> str:
    """An error as text, as LangGraph expects it back. This must not fail, whatever it holds."""
    try:
        return masked(repr(error), _ERROR_CHARACTERS)
    except Exception:  # noqa: BLE001  # The error being stored is the one that matters.
        return f"{type(error).__name__}()"


def _unstorable(kind: type, reason: ValueError) -> SkillError:
    remedy = "Store plain data instead."
    if isinstance(reason, RefusedClassError):
        remedy = (
            "Store plain data, or a pydantic model, dataclass, enum or NamedTuple that is defined "
            "at the top of one of the skill's modules or named in the state's schema."
        )
    return SkillError(f"A {shown_name(stored_name(kind))} cannot be stored: {reason}.", remedy)


def _too_big() -> SkillError:
    return _TooBigError(
        f"A value is larger than the limit of {MAX_BYTES // 2**20} MiB.",
        "Keep it in a file or an object store, and put its address in the state.",
    )


def _too_deep() -> SkillError:
    return SkillError(
        f"A value is nested more than {MAX_DEPTH} levels deep, or contains itself.",
        "Flatten it, or refer to its members by id.",
    )
