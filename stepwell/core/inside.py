"""Where the caller is, for layers that must not import LangGraph to find out."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

inside_step: ContextVar[bool] = ContextVar("inside_step", default=False)

_hosts: list[object] = []


@contextmanager
def hosting() -> Iterator[None]:
    """Mark that this process loads or runs skills. An effect outside a step is then a fault."""
    _hosts.append(None)
    try:
        yield
    finally:
        _hosts.pop()


def is_hosting() -> bool:
    return bool(_hosts)
