"""Keeping the bulk of large values in the blob store, while their thread is still in Redis.

The new parts of one large write become a *pack*, which is a bundle in a namespace of its own.
Redis gets a pointer in place of each, so values share these parts as they do any other.
"""

import threading
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import structlog

from stepwell.blobs.store import Blobs, NoBlobStoreError, in_thread, side_by_side
from stepwell.core.errors import StepwellError
from stepwell.core.process import budget
from stepwell.db.scripts import Sender
from stepwell.runtime.archive import bundle
from stepwell.runtime.archive.bundle import Page
from stepwell.runtime.archive.uploads import begin_upload, end_upload
from stepwell.runtime.serialization.pieces import children_of

log = structlog.get_logger()

LARGE_BYTES = 256 * 1024
_SHORTEST_PART = 512
"""A pointer takes about 130 bytes of Redis's memory."""
_POINTER = b"\x02"
"""Where a part has its format. The pack's namespace and the part's size follow."""
_NAMESPACE = slice(1, 33)


def is_pointer(part: bytes) -> bool:
    return part.startswith(_POINTER)


@dataclass(frozen=True)
class Packs:
    redis: Sender
    blobs: Callable[[str], Blobs]
    """It raises `NoBlobStoreError` where there is no store."""
    transfer: Callable[..., Awaitable[Any]] = in_thread
    """Makes a call that blocks."""

    @asynccontextmanager
    async def packing(
        self, thread: str, parts: dict[bytes, bytes]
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
        await begin_upload(self.redis, blobs.namespace, thread)
        try:
            await self.transfer(_store, blobs, leaves)
        except StepwellError as error:
            log.warning("a large value stays in Redis", error=error.cause)
        else:
            start = _POINTER + blobs.namespace.encode()
            parts = parts | {digest: b"%b%d" % (start, len(it)) for digest, it in leaves.items()}
        try:
            yield parts
        finally:
            await end_upload(self.redis, blobs.namespace, thread)

    async def fetch(self, pointers: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        """The parts that these stand for, by their digests."""
        await budget.charge(sum(int(it[_NAMESPACE.stop :]) for it in pointers.values()))
        wanted = defaultdict(set)
        for digest, pointer in pointers.items():
            wanted[pointer[_NAMESPACE].decode()].add(digest)
        abandoned = threading.Event()

        def read(namespace: str) -> dict[bytes, bytes]:
            subject = "A large value is in the blob store"
            with bundle.opened(self.blobs, namespace, subject, abandoned) as pages:
                pairs = (pair for page in pages for pair in page.pairs())
                return {digest: part for digest, part in pairs if digest in wanted[namespace]}

        try:
            packs = await self.transfer(partial(side_by_side, read, wanted))
        finally:
            abandoned.set()
        return {digest: part for pack in packs for digest, part in pack.items()}

    def _new_namespace(self) -> Blobs | None:
        try:
            return replace(self.blobs(uuid.uuid4().hex), patience=0)
        except NoBlobStoreError:
            return None


def _store(blobs: Blobs, parts: dict[bytes, bytes]) -> None:
    with bundle.Writer() as writer:
        writer.store(blobs, (Page("parts", "hash", len(parts), [*pair]) for pair in parts.items()))
