"""A check that every change must pass, in the last moment before it goes to Qdrant."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class Gate(NamedTuple):
    check: Callable[[], Awaitable[None]]
    stamp: Mapping[str, Any]
    """Fields for the points that are written."""


_gate: ContextVar[Gate | None] = ContextVar("gate", default=None)


@contextmanager
def through(gate: Gate | None) -> Iterator[None]:
    """Lead this task's changes to any collection through a gate."""
    token = _gate.set(gate)
    try:
        yield
    finally:
        _gate.reset(token)


async def pass_gate() -> None:
    if gate := _gate.get():
        with through(None):  # The check asks Qdrant too.
            await gate.check()


def stamp() -> Mapping[str, Any]:
    return gate.stamp if (gate := _gate.get()) else {}
