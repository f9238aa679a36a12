"""Bringing archived keys back to Redis, for a script that needs them.

The blob stays, so keys that were only read leave Redis again without being stored twice.
"""

import asyncio
import contextvars
import itertools
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

from stepwell.blobs.store import Blobs, in_thread
from stepwell.core.errors import UnavailableError
from stepwell.core.loops import cancel_all, run_on
from stepwell.db.database import Database, Partition
from stepwell.db.keys import Keyspace
from stepwell.db.scripts import script
from stepwell.runtime.archive import bundle
from stepwell.runtime.archive.bundle import MissingBundleError, Page

_PAGES_AT_ONCE = 8
_TRIES = 3

MOST_RESTORED_BYTES = 64 * 1024 * 1024
"""Beyond this, a process sends away again what it brought back first, and waits for no worker."""
_LEAST_BYTES = 16 * 1024
"""What a small owner counts as, with the overhead of its keys."""
_SPARED_OWNERS, _SPARED_SECONDS = 2, 1
"""The latest are still in use, and one script may need two."""


class _Restored(NamedTuple):
    redis: Partition
    owner: str
    size: int
    at: float


class Restorer:
    def __init__(self, database: Database, blobs: Callable[[str], Blobs]) -> None:
        self._database, self._blobs = database, blobs
        self._under_way: dict[str, asyncio.Task[None]] = {}
        self._restored: deque[_Restored] = deque()
        self._restored_bytes = 0

    async def restore(self, keys: Keyspace, owner: str) -> None:
        """From any loop. Callers that need the same owner share one download."""
        await run_on(self._database.loop, self._join(Partition(self._database, keys), owner))

    async def read_data(
        self, keys: Keyspace, run: str, namespace: str
    ) -> dict[bytes, bytes] | None:
        """An archived run's `data`, which a list needs without the rest. None if it was deleted."""

        def read(blobs: Callable[[str], Blobs]) -> dict[bytes, bytes]:
            with bundle.opened(blobs, namespace, _subject(f"run:{run}")) as pages:
                wanted = itertools.takewhile(lambda page: page.part == "data", pages)
                return dict(pair for page in wanted for pair in page.pairs())

        try:
            with bundle.while_awaited(self._blobs) as blobs:
                return await in_thread(read, blobs)
        except MissingBundleError:
            if await self._database.execute("EXISTS", keys.key("run", run)):
                raise
            return None

    async def aclose(self) -> None:
        await cancel_all(self._under_way.values())

    async def _join(self, redis: Partition, owner: str) -> None:
        name = redis.keys.base + owner

        def forget(task: asyncio.Task[None]) -> None:
            del self._under_way[name]
            if not task.cancelled():
                task.exception()  # Its callers may all have left.

        if name not in self._under_way:
            # In a context of its own, since it is no one request's.
            task = asyncio.create_task(self._restore(redis, owner), context=contextvars.Context())
            self._under_way[name] = task
            task.add_done_callback(forget)
        await asyncio.shield(self._under_way[name])

    async def _restore(self, redis: Partition, owner: str) -> None:
        for _ in range(_TRIES):
            if not (namespace := await _locate(redis, owner)):
                return None
            try:
                with bundle.while_awaited(self._blobs) as blobs, ExitStack() as stack:
                    opened = bundle.opened(blobs, namespace, _subject(owner))
                    pages = await in_thread(stack.enter_context, opened)
                    if size := await _fill_all(redis, owner, namespace, pages):
                        return await self._make_room(redis, owner, max(size, _LEAST_BYTES))
            except MissingBundleError:
                if await _locate(redis, owner) == namespace:
                    raise
                return None
        raise bundle.damaged(str(namespace), "it lacks some of its pages")

    async def _make_room(self, redis: Partition, owner: str, size: int) -> None:
        """Or a walk through all runs or threads would fill Redis with the archive."""
        restored, now = self._restored, time.monotonic()
        restored.append(_Restored(redis, owner, size, now))
        self._restored_bytes += size
        while self._restored_bytes > MOST_RESTORED_BYTES and len(restored) > _SPARED_OWNERS:
            if restored[0].at > now - _SPARED_SECONDS:
                break
            oldest = restored.popleft()
            self._restored_bytes -= oldest.size
            try:
                await asyncio.wait_for(_send_away(oldest.redis, oldest.owner), _SPARED_SECONDS)
            except (TimeoutError, UnavailableError):
                break  # It may be another tenant's, whose shard is down. A worker does it later.


def _subject(owner: str) -> str:
    return f"The history of {owner.replace(':', ' ')} is archived in the blob store"


async def _fill_all(redis: Partition, owner: str, namespace: str, pages: Iterator[Page]) -> int:
    """In pages, since Redis serves nobody else during a script. Gives their bytes, or else 0."""
    filled = 0
    sizes: dict[str, int] = {}
    offsets: Counter[str] = Counter()
    while some := await in_thread(list, itertools.islice(pages, _PAGES_AT_ONCE)):
        fills = []
        for part, kind, sizes[part], items in some:
            fills.append(_fill(redis, owner, namespace, part, kind, offsets[part], items))
            offsets[part] += len(items)
            filled += sum(map(len, items))
        await asyncio.gather(*fills)
    return filled if await _end_restore(redis, owner, namespace, sizes) else 0


@script
async def _locate(redis: Partition, owner: str) -> str | None:
    """The namespace of its bundle, unless its keys are in Redis or it has been deleted."""


@script
async def _send_away(redis: Partition, owner: str) -> None:
    """Remove its keys from Redis again, if they have only been read."""


@script
async def _fill(
    redis: Partition,
    owner: str,
    namespace: str,
    part: str,
    kind: str,
    offset: int,
    items: Iterable[bytes],
) -> None: ...


@script
async def _end_restore(redis: Partition, owner: str, namespace: str, sizes: dict[str, int]) -> bool:
    """False if a key is incomplete, and all is to be filled again."""
