"""An effect's exception in the journal, so that a replay takes the path that the step took."""

import base64
import json
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any

import httpx
from pydantic import ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from stepwell.core.errors import StepwellError, describe
from stepwell.core.plain import plain
from stepwell.graphs.host import Host
from stepwell.graphs.journal.identity import SKILL_PACKAGE

_BODY_BYTES = 64 * 1024


@dataclass(frozen=True)
class RecordedResponse:
    """What handlers and retry policies read of an HTTP error's `response`."""

    status_code: int
    headers: Mapping[str, str]
    content: bytes

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")

    def json(self) -> Any:
        return json.loads(self.content)


def record(error: Exception, host: Host) -> str:
    """Its classes by name, and those of its arguments and attributes that state could hold."""
    serializer = host.checkpointer.serde

    def can_store(value: object) -> bool:
        try:
            serializer.dumps_typed(value)
        except StepwellError:
            return False
        return True

    # `args` leaves out the file's name.
    arguments = OSError.__reduce__(error)[1] if isinstance(error, OSError) else error.args
    kind, stored = serializer.dumps_typed(
        {
            "classes": [[each.__module__, each.__qualname__] for each in type(error).__mro__],
            "arguments": list(arguments) if can_store(arguments) else [str(error)],
            "attributes": {name: it for name, it in vars(error).items() if can_store(it)},
            "response": _response(getattr(error, "response", None)),
            "faults": _faults(error) if isinstance(error, ValidationError) else None,
        }
    )
    return f"{kind} {base64.b64encode(stored).decode()}"


def restore(recorded: str, host: Host) -> Exception:
    """As the nearest of its classes that is loaded and can be built. Nothing is imported."""
    kind, stored = recorded.split()
    fields = host.checkpointer.serde.loads_typed((kind, base64.b64decode(stored)))
    if faults := fields.get("faults"):
        return _validation_error(*faults)
    if response := fields.get("response"):
        status, headers, body = response
        fields["attributes"]["response"] = RecordedResponse(status, httpx.Headers(headers), body)
    for module, name in fields["classes"]:
        with suppress(LookupError, AttributeError, TypeError):
            loaded = sys.modules[SKILL_PACKAGE.sub(f"_stepwell_{host.run.version}", module)]
            error = _build(reduce(getattr, name.split("."), loaded), fields["arguments"])
            vars(error).update(fields["attributes"])
            return error
    return Exception(*fields["arguments"])


def as_cause(error: Exception) -> str:
    """For the question whether the call took place."""
    return f"it raised {describe(error).rstrip('.'):.300}"


def _build(kind: Any, arguments: list[Any]) -> Exception:
    """Past its own constructor, whose parameters need not be the exception's `args`."""
    if not issubclass(kind, Exception):
        raise TypeError(kind)
    built_in = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error: Exception = built_in.__new__(kind, *arguments)
    built_in.__init__(error, *arguments)
    return error


def _response(response: Any) -> list[Any] | None:
    if not isinstance(status := getattr(response, "status_code", None), int):
        return None
    body = getattr(response, "_content", None)  # A body that is not read yet stays so.
    headers = {str(name): str(it) for name, it in getattr(response, "headers", {}).items()}
    return [status, headers, body[:_BODY_BYTES] if isinstance(body, bytes) else b""]


def _faults(error: ValidationError) -> list[Any]:
    """Pydantic's error is built from these alone. A `ToolNode` tells the model of them."""
    faults = [[each["type"], each["msg"], each["loc"], each["input"]] for each in error.errors()]
    return [error.title, plain(faults)]


def _validation_error(title: str, faults: list[Any]) -> ValidationError:
    details = [
        InitErrorDetails(type=PydanticCustomError(kind, message), loc=tuple(place), input=given)
        for kind, message, place, given in faults
    ]
    return ValidationError.from_exception_data(title, details)
