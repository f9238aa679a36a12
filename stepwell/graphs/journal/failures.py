"""An effect's exception in the journal, so that a replay takes the path that the step took."""

import base64
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import Any

import httpx
from pydantic import ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from stepwell.core.json.plain import plain
from stepwell.graphs.host import Host
from stepwell.graphs.journal.reflection import SKILL_PACKAGE

_BODY_BYTES = 64 * 1024


class RecordedResponse(httpx.Response):
    """An HTTP error's `response`, for the handlers of httpx, of requests and of their kin."""

    ok = False

    @property
    def reason(self) -> str:
        return self.reason_phrase


def record(error: Exception, host: Host) -> str:
    """Its classes by name, and those of its arguments and attributes that state could hold."""
    serializer = host.checkpointer.serde

    def can_store(value: object) -> bool:
        try:
            serializer.dumps_typed(value)
        except Exception:  # noqa: BLE001 - an attribute may be anything.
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
        fields["attributes"] |= _exchange(*response)
    for module, name in fields["classes"]:
        with suppress(LookupError, AttributeError, TypeError):
            loaded = SKILL_PACKAGE.sub(f"_stepwell_{host.run.version}", module)
            error = _build(_class_named(loaded, name), fields["arguments"])
            vars(error).update(fields["attributes"])
            return error
    return Exception(*fields["arguments"])


def as_cause(described: str) -> str:
    """For the question whether the call took place."""
    return f"it raised {described.rstrip('.'):.300}"


def _class_named(module: str, name: str) -> Any:
    if "<locals>" not in name:
        return reduce(getattr, name.split("."), sys.modules[module])
    # Each call of its function has made one, and any of them may be the one to catch it.
    kinds = {each: None for each in _below(Exception) if each.__qualname__ == name}
    bases = tuple(each for each in kinds if each.__module__ == module)
    return type(name.rpartition(".")[2], bases, {})


def _below(kind: type[Exception]) -> Iterator[type[Exception]]:
    for each in kind.__subclasses__():
        yield each
        yield from _below(each)


def _build(kind: Any, arguments: list[Any]) -> Exception:
    """Past its own constructor, whose parameters need not be the exception's `args`."""
    if not issubclass(kind, Exception):
        raise TypeError(kind)
    built_in = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error: Exception = built_in.__new__(kind, *arguments)
    built_in.__init__(error, *arguments)
    return error


def _response(response: Any) -> list[Any] | None:
    with suppress(AttributeError, RuntimeError, TypeError, ValueError):  # It is of another kind.
        body = getattr(response, "_content", None)  # A body that is not read yet stays so.
        headers = {
            str(name): str(it) for name, it in dict(getattr(response, "headers", {})).items()
        }
        request = vars(response).get("_request") or vars(response).get("request")
        sent = [str(getattr(request, "method", "GET")), str(getattr(request, "url", ""))]
        kept = body[:_BODY_BYTES] if isinstance(body, bytes) else b""
        return [int(response.status_code), headers, kept, *sent]
    return None


def _exchange(
    status: int, headers: dict[str, str], body: bytes, method: str = "GET", url: str = ""
) -> dict[str, Any]:
    request = httpx.Request(method, url)
    response = RecordedResponse(status, content=body, request=request)
    response.headers = httpx.Headers(headers)  # Afterwards, since the body is decoded already.
    return {"response": response, "request": request, "_request": request}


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
