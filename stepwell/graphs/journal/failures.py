"""An effect's exception in the journal, so that a replay takes the path that the step took."""

import base64
import re
import sys
from contextlib import suppress
from functools import reduce
from typing import Any

from stepwell.core.errors import StepwellError
from stepwell.graphs.host import Host

_SKILL_PACKAGE = re.compile(r"^_stepwell_\w+")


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
        }
    )
    return f"{kind} {base64.b64encode(stored).decode()}"


def restore(recorded: str, host: Host) -> Exception:
    """As the nearest of its classes that is loaded and can be built. Nothing is imported."""
    kind, stored = recorded.split()
    fields = host.checkpointer.serde.loads_typed((kind, base64.b64decode(stored)))
    for module, name in fields["classes"]:
        with suppress(LookupError, AttributeError, TypeError):
            loaded = sys.modules[_SKILL_PACKAGE.sub(f"_stepwell_{host.run.version}", module)]
            error = _build(reduce(getattr, name.split("."), loaded), fields["arguments"])
            vars(error).update(fields["attributes"])
            return error
    return Exception(*fields["arguments"])


def _build(kind: Any, arguments: list[Any]) -> Exception:
    """Past its own constructor, whose parameters need not be the exception's `args`."""
    if not issubclass(kind, Exception):
        raise TypeError(kind)
    built_in = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error: Exception = built_in.__new__(kind, *arguments)
    built_in.__init__(error, *arguments)
    return error


def is_timeout(error: BaseException, seen: tuple[BaseException, ...] = ()) -> bool:
    """By name as well, since HTTP and database clients each have timeouts of their own."""
    if isinstance(error, BaseExceptionGroup):
        return any(is_timeout(each, seen) for each in error.exceptions)
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if kinds & {"ConnectTimeout", "ConnectTimeoutError", "PoolTimeout"}:
        return False  # Nothing was sent.
    if any("timeout" in kind.lower() for kind in kinds):
        return True
    cause = error.__cause__
    return cause is not None and cause not in seen and is_timeout(cause, (*seen, cause))
