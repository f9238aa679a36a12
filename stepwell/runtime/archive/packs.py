"""Keeping the bulk of large values in the blob store, while their thread is still in Redis.

The new parts of one large write become a *pack*, which is a bundle in a namespace of its own.
Redis gets a pointer in place of each, so values share these parts as they do any other.
"""

import asyncio
import time
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial

import structlog

from stepwell.blobs.store import Blobs, NoBlobStoreError, begin_in_thread, in_thread, side_by_side
from stepwell.core.errors import StepwellError, describe
from stepwell.core.process import budget
from stepwell.db.scripts import Sender
from stepwell.runtime.archive import bundle
from stepwell.runtime.archive.bundle import Page
from stepwell.runtime.archive.uploads import begin_upload, end_upload
from stepwell.runtime.fence import Fence
from stepwell.runtime.serialization.pieces import children_of

log = structlog.get_logger()

LARGE_BYTES = 256 * 1024
_SHORTEST_PART = 512
"""A pointer takes about 130 bytes of Redis's memory."""
_POINTER = b"\x02"
"""Where a part has its format. The pack's namespace and the part's size follow."""
_NAMESPACE = slice(1, 33)

_UPLOAD_SECONDS, _UPLOAD_BYTES_A_SECOND = 5, 500_000
"""A write waits this long for its pack, and longer for a large one."""
_STALL_SECONDS = 60
_stalled_until: defaultdict[str, float] = defaultdict(float)
"""By the place of each blob store that has let an upload wait too long."""


def is_pointer(part: bytes) -> bool:
    return part.startswith(_POINTER)


@dataclass(frozen=True)
class Packs:
    redis: Sender
    blobs: Callable[[str], Blobs]
    """It raises `NoBlobStoreError` where there is no store."""
    caller_blocks: Callable[[], bool] = lambda: False
    """Whether the present caller has no event loop, and can await nothing but Redis."""

    @asynccontextmanager
    async def packing(
        self, thread: str, fence: Fence, parts: dict[bytes, bytes]
    ) -> AsyncIterator[dict[bytes, bytes]]:
        """The parts for a script to store. If the blob store fails, they are those given."""
        # Scripts follow the digests in the others.
        leaves = {
            digest: part
            for digest, part in parts.items()
            if len(part) >= _SHORTEST_PART and not children_of(part)
        }
        if sum(map(len, leaves.values())) < LARGE_BYTES or not (blobs := self._new_namespace()):
            yield parts
            return
        await begin_upload(self.redis, blobs.namespace, thread, fence)
        if not (pointers := await self._upload(blobs, leaves)):
            yield parts  # The pack may yet land, so it stays listed with its thread.
            return
        try:
            yield parts | pointers
        finally:
            await end_upload(self.redis, blobs.namespace, thread, fence)

    async def fetch(self, pointers: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        """The parts that these stand for, by their digests."""
        await budget.charge(sum(int(it[_NAMESPACE.stop :]) for it in pointers.values()))
        wanted = defaultdict(set)
        for digest, pointer in pointers.items():
            wanted[pointer[_NAMESPACE].decode()].add(digest)

        def read(namespace: str) -> dict[bytes, bytes]:
            subject = "A large value is in the blob store"
            with bundle.opened(blobs, namespace, subject) as pages:
                pairs = (pair for page in pages for pair in page.pairs())
                return {digest: part for digest, part in pairs if digest in wanted[namespace]}

        read_all = partial(side_by_side, read, wanted)
        with bundle.while_awaited(self.blobs) as blobs:
            packs = read_all() if self.caller_blocks() else await in_thread(read_all)
        return {digest: part for pack in packs for digest, part in pack.items()}

    def _new_namespace(self) -> Blobs | None:
        try:
            blobs = replace(self.blobs(uuid.uuid4().hex), patience=0)
        except NoBlobStoreError:
            return None
        return blobs if time.monotonic() > _stalled_until[blobs.store.storage.place] else None

    async def _upload(self, blobs: Blobs, parts: dict[bytes, bytes]) -> dict[bytes, bytes]:
        """Pointers to the parts, or none if the blob store fails or hangs."""
        seconds = _UPLOAD_SECONDS + sum(map(len, parts.values())) / _UPLOAD_BYTES_A_SECOND
        upload = begin_in_thread(_store, blobs, parts)
        try:
            if self.caller_blocks():
                upload.result(seconds)
            else:
                await asyncio.wait_for(asyncio.wrap_future(upload), seconds)
        except TimeoutError:
            _stalled_until[blobs.store.storage.place] = time.monotonic() + _STALL_SECONDS
            log.warning("large values stay in Redis", error="The blob store does not answer.")
            return {}
        except (StepwellError, OSError) as error:  # The latter for a full temporary folder.
            log.warning("a large value stays in Redis", error=describe(error))
            return {}
        start = _POINTER + blobs.namespace.encode()
        return {digest: b"%b%d" % (start, len(part)) for digest, part in parts.items()}


def _store(blobs: Blobs, parts: dict[bytes, bytes]) -> None:
    with bundle.Writer() as writer:
        writer.store(blobs, (Page("parts", "hash", len(parts), [*pair]) for pair in parts.items()))
