"""Running coroutines on an event loop that belongs to another thread."""

import asyncio
import gc
import threading
from collections.abc import Awaitable, Coroutine, Iterable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

_ALLOCATIONS_A_COLLECTION = 50_000


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


async def run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Await `work` on `loop`, from that loop or from any other."""
    if running_loop() is loop:
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def block_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on `loop`, and block this thread until it ends."""
    if running_loop() is loop:
        work.close()
        raise RuntimeError("A blocking call on its own event loop would never end. Await it.")
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        return future.result()
    finally:
        future.cancel()  # Ctrl-C in this thread must not leave the work running in the other.


async def all_to_the_end(jobs: Iterable[Awaitable[None]]) -> None:
    """Do the jobs at once. One that fails stops no other, and its error is raised afterwards."""
    for error in filter(None, await asyncio.gather(*jobs, return_exceptions=True)):
        raise error


async def cancel_all(tasks: Iterable[asyncio.Task[Any] | None]) -> None:
    """Cancel the tasks, and wait until they have ended."""
    if pending := [task for task in tasks if task and task.cancel()]:
        await asyncio.wait(pending)


def collect_seldom() -> None:
    """Have the collector run seldom, in a process of ours.

    By default the collector runs every 700 allocations and often walks every imported module,
    which took a fifth of a busy worker's time, and as much of a command's imports.
    """
    gc.set_threshold(_ALLOCATIONS_A_COLLECTION)


def tune_for_serving() -> None:
    """Have the collector also pass over the imports, in a process that has them and will last."""
    gc.freeze()
    collect_seldom()


class LoopThread:
    """An event loop in a daemon thread of its own."""

    def __init__(self, name: str) -> None:
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def _run(self) -> None:
        while True:
            # asyncio ends the loop when any task calls sys.exit(). Only that task should fail.
            with suppress(SystemExit, KeyboardInterrupt):
                return self.loop.run_forever()

    def close(self, patience: float = 2) -> None:
        """Stop the loop. One that is stuck in blocking code is left to end with the process."""
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join(patience)
        if not self._thread.is_alive():
            self.loop.close()
