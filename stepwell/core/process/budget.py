"""Counting the memory that a request takes, before it takes it.

Whatever brings data into the process calls `charge` first. In a server's request that may wait
for room, or be refused. Anywhere else it does nothing.
"""

import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, Protocol, TypeVar

from stepwell.config import limits
from stepwell.core.errors import InvalidInputError
from stepwell.core.loops import LoopThread, run_on

T = TypeVar("T")

SMALL_BYTES = 128 * 1024
"""So little is not worth counting."""

_COPIES_RECEIVED = 2
_COPIES_PARSED = 4
_HEAVY_BYTES = 4 * limits.MEBIBYTE
_WORTH_A_CLOSER_LOOK = 16 * limits.MEBIBYTE
_MOST_STRINGS = 500_000
_BYTES_A_MARK = {b"{": 250, b"[": 250, b",": 70, b":": 110}
_STRING = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?', re.DOTALL)


class OverBudgetError(InvalidInputError):
    """The request would take more memory than a server gives to one."""


class Account(Protocol):
    """The bytes that one request holds."""

    @property
    def held(self) -> int: ...

    @property
    def limit(self) -> int: ...

    def refusal(self) -> OverBudgetError: ...

    async def hold(self, size: int) -> None:
        """Hold this much from now on. More than before may wait, or raise `OverBudgetError`."""

    async def until_in_the_way(self) -> None:
        """Wait until another request waits for what this one holds."""


account: ContextVar[Account | None] = ContextVar("account", default=None)


def held() -> int:
    current = account.get()
    return current.held if current else 0


async def charge(size: int) -> None:
    if current := account.get():
        await current.hold(current.held + size)


async def charge_json(text: bytes, *, paid: int = 0) -> None:
    """Charge for what `text` will take, before it is parsed."""
    if account.get():
        await charge(await compute(weight, text) - paid)


async def release(down_to: int) -> None:
    if (current := account.get()) and current.held > down_to:
        await current.hold(down_to)


@asynccontextmanager
async def refunded() -> AsyncIterator[None]:
    """Release what the block charged. After an error, the traceback still holds its data."""
    before = held()
    yield
    await release(before)


async def rendered(work: Awaitable[bytes]) -> bytes:
    """Do work that keeps nothing but its result, and hold no more than that."""
    before = held()
    result = await work
    await release(before + len(result))
    return result


async def fetch(read: Callable[[int], Awaitable[tuple[int, T]]]) -> T:
    """A reply of unknown size, which `read` gives with that size if it fits so many bytes.

    Otherwise `read` gives a size that the reply has at least, and is called again with more room.
    """
    if (current := account.get()) is None:
        return (await read(sys.maxsize))[1]
    room, paid = SMALL_BYTES, 0
    while True:
        size, reply = await read(room)
        if size <= room:
            await release(current.held - paid + min(paid, _COPIES_RECEIVED * size))
            return reply
        # What could not be parsed afterwards is not worth fetching.
        largest = (current.limit - current.held + paid) // (_COPIES_RECEIVED + _COPIES_PARSED)
        if size > largest:
            raise current.refusal()
        room = min(max(size, 4 * room), largest)
        await charge(_COPIES_RECEIVED * room - paid)
        paid = _COPIES_RECEIVED * room


async def compute(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function whose time grows with the request's data, without holding up the others."""

    async def call() -> T:
        return function(*arguments)

    return await (run_on(heavy_thread().loop, call()) if is_heavy() else call())


async def aside(work: Coroutine[Any, Any, T]) -> T:
    """Do slow work, such as a skill's code, on a loop where it holds up no other request."""
    return await run_on((heavy_thread() if is_heavy() else _side_thread()).loop, work)


def is_heavy() -> bool:
    return held() > _HEAVY_BYTES


@cache
def heavy_thread() -> LoopThread:
    return LoopThread("heavy")


@cache
def _side_thread() -> LoopThread:
    return LoopThread("views")


def weight(text: bytes) -> int:
    """About the most memory that this JSON takes while it is parsed, converted and written out."""
    # One wide character makes Python spend four bytes on each, and an answer escapes them.
    return len(text) * (_COPIES_PARSED if text.isascii() else 10) + weight_of_values(text)


def weight_of_values(text: bytes) -> int:
    """The part of that which goes to lists, objects and their members."""
    rough = _weight_of_punctuation(text)
    if rough > _WORTH_A_CLOSER_LOOK and text.count(b'"') < 2 * _MOST_STRINGS:
        return _weight_of_punctuation(_STRING.sub(b"", text))  # A table in a string has commas.
    return rough


def _weight_of_punctuation(text: bytes) -> int:
    return sum(size * text.count(mark) for mark, size in _BYTES_A_MARK.items())
