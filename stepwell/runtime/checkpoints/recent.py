"""What a process remembers of the threads that it used last, to spare Redis and itself work.

Nothing here is trusted to be current. A text is used only where Redis has just given its part,
and a write checks that the parts that it relies on are still stored.
"""

import threading
import time
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import NamedTuple

from stepwell.config.limits import MEBIBYTE

TEXT_BYTES = 64 * MEBIBYTE
_BYTES_A_THREAD = TEXT_BYTES // 4
_SECONDS_KEPT = 3600
_SHORTEST_TEXT = 4 * 1024
_LONGEST_TEXT = 256 * 1024

_THREADS_WITH_DIGESTS = 32
_DIGESTS_A_THREAD = 16_384
"""Each takes about 100 bytes."""


class _Texts(NamedTuple):
    by_digest: dict[bytes, bytes]
    size: int = 0
    read_at: float = 0


class Reading:
    """One read of a thread: the whole texts of parts that an earlier one left, and its own."""

    def __init__(self, earlier: dict[bytes, bytes], keep: Callable[[_Texts], None]) -> None:
        self.held = b"".join(earlier)
        self._earlier, self._keep = earlier, keep
        self._used: dict[bytes, bytes] = {}
        self._size = self._kept_size = 0

    def holds(self, digests: Iterable[bytes]) -> set[bytes]:
        return self._earlier.keys() & digests

    def has(self, digest: bytes) -> bool:
        return digest in self._earlier or digest in self._used

    def text_of(self, digest: bytes) -> bytes | None:
        if digest in self._earlier and digest not in self._used:
            return self.add(digest, self._earlier[digest])
        return self._used.get(digest)

    def wants(self, size: int) -> bool:
        """A longer text would soon be out of date, and a shorter one is quickly read again."""
        return _SHORTEST_TEXT <= size <= _LONGEST_TEXT and self._size + size <= _BYTES_A_THREAD

    def add(self, digest: bytes, text: bytes) -> bytes:
        self._used[digest] = text
        self._size += len(text)
        return text

    def keep(self) -> None:
        """Leave what it has used so far to the next read."""
        if self._size > self._kept_size:
            self._kept_size = self._size
            self._keep(_Texts(dict(self._used), self._size, time.monotonic()))


class Recent:
    """A `key` is that of a thread's parts in Redis, so no thread or tenant gets another's."""

    def __init__(self) -> None:
        self.size = 0
        self._texts: dict[str, _Texts] = {}  # The oldest first.
        self._digests: Callable[[str], set[bytes]] = lru_cache(_THREADS_WITH_DIGESTS)(
            lambda key: set()
        )
        self._lock = threading.Lock()

    def reading(self, key: str) -> Reading:
        with self._lock:
            self._trim()
            earlier = self._texts.get(key, _Texts({}))
        return Reading(earlier.by_digest, partial(self._keep, key))

    def stored(self, key: str) -> set[bytes]:
        """The digests last seen there, for the caller to add to."""
        digests = self._digests(key)
        if len(digests) > _DIGESTS_A_THREAD:
            digests.clear()
        return digests

    def _keep(self, key: str, texts: _Texts) -> None:
        with self._lock:
            earlier = self._texts.get(key, _Texts({}))
            # A step's update or a subgraph's state must not push out the conversation.
            if 4 * texts.size >= earlier.size:
                self._texts.pop(key, None)
                self._texts[key] = texts
                self.size += texts.size - earlier.size
                self._trim()

    def _trim(self) -> None:
        too_old = time.monotonic() - _SECONDS_KEPT
        while (key := next(iter(self._texts), None)) is not None:
            if self.size <= TEXT_BYTES and self._texts[key].read_at > too_old:
                return
            self.size -= self._texts.pop(key).size
