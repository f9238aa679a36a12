"""`connect_sync()`: the same client, for callers that cannot await."""

import functools
import inspect
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from stepwell.client.app import connect
from stepwell.core.errors import ConflictError
from stepwell.core.loops import LoopThread, block_on

T = TypeVar("T")


@contextmanager
def connect_sync(**settings: Any) -> Iterator[Any]:
    """Like `connect()`, with methods that block. Threads may share what it gives."""
    thread = LoopThread("stepwell")
    connection = connect(**settings)
    try:
        app = _wait(thread, connection.__aenter__())
        try:
            yield _Blocking(app, thread)
        finally:
            _wait(thread, connection.__aexit__(None, None, None))
    finally:
        thread.close()


class _Blocking:
    def __init__(self, target: object, thread: LoopThread) -> None:
        self._target, self._thread = target, thread

    def __dir__(self) -> list[str]:
        return [name for name in dir(self._target) if not name.startswith("_")]

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._target, name)
        if not callable(member):
            return _Blocking(member, self._thread)

        @functools.wraps(member)
        def call(*args: Any, **kwargs: Any) -> Any:
            if self._thread.loop.is_closed():
                raise ConflictError("The client is closed.", "Use it inside its `with` block.")
            result = member(*args, **kwargs)
            if inspect.isasyncgen(result):
                return _iterate(self._thread, result)
            return _wait(self._thread, result)

        return call


def _wait(thread: LoopThread, work: Awaitable[T]) -> T:
    async def result() -> T:
        return await work

    return block_on(thread.loop, result())


def _iterate(thread: LoopThread, items: Any) -> Iterator[Any]:
    try:
        with suppress(StopAsyncIteration):
            while True:
                yield _wait(thread, anext(items))
    finally:
        # After Ctrl-C the generator is still being cancelled, which closes it too.
        if not (thread.loop.is_closed() or items.ag_running):
            _wait(thread, items.aclose())
