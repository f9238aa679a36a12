"""Sharing a server's memory between its requests.

Ordinary requests draw on a pool, of which no user gets more than a part. One request at a time may
go beyond that, and the users who wait for this take turns. That request never waits for memory
again, so some request can always go on.
"""

import asyncio
import ctypes
import gc
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from functools import cached_property

from stepwell.config import limits
from stepwell.core.errors import UnavailableError
from stepwell.core.loops import run_on
from stepwell.core.process import budget
from stepwell.core.process.budget import SMALL_BYTES, OverBudgetError

TURN_SECONDS = 20.0
"""How long a request may keep the turn once another waits for it."""

WAIT_SECONDS = 60.0
"""How long one waits for memory. By then its client has most likely left."""

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
_OWN_MAPPING_BYTES = 1_000_000


class MemoryBudget:
    """`most` is the bytes that one request may take. All together take a quarter more."""

    def __init__(self, most: int) -> None:
        self.most = most
        self._pool, self._part_of_pool = most // 4, most // 16
        self._drawn: Counter[Hashable] = Counter()
        self._uncollected = 0
        self._has_turn: Share | None = None
        self._waiting: dict[Hashable, list[Share]] = {}
        """By user. The first is next to get the turn."""

    @asynccontextmanager
    async def share(self, user: Callable[[], Hashable]) -> AsyncIterator[None]:
        """Around one request. `user` is asked only once the request needs memory."""
        try:
            async with asyncio.timeout(None) as cutoff:
                share = Share(self, user, cutoff)
                token = budget.account.set(share)
                try:
                    yield
                finally:
                    budget.account.reset(token)
                    share.close()
        except TimeoutError:
            if not cutoff.expired():
                raise
            raise UnavailableError(
                f"The request kept other large ones waiting for {TURN_SECONDS:g} s, and was "
                "stopped.",
                "Try again, or ask for less.",
            ) from None

    def refusal(self) -> OverBudgetError:
        return OverBudgetError(
            f"The request is too large for the {self.most // limits.MEBIBYTE} MiB of memory that "
            "the server gives to one.",
            "Send or ask for less at a time, or raise STEPWELL_REQUEST_MEMORY_BYTES.",
        )

    def settle(self, share: "Share") -> None:
        """Give a request what it now holds if there is room, and pass on what it has let go."""
        self._uncollected, share.let_go = self._uncollected + share.let_go, 0
        if self._uncollected > self.most // 2:
            self._uncollected = 0
            _return_freed_memory()
        if share.is_covered.is_set() and not self._cover(share):
            share.is_covered.clear()
            self._waiting.setdefault(share.user, []).append(share)
        for user, shares in list(self._waiting.items()):
            for each in [each for each in shares if self._cover(each)]:
                self._stop_waiting(user, each)
        if self._waiting and self._has_turn is None:
            user, [first, *_] = next(iter(self._waiting.items()))
            self._has_turn = first
            self._draw(first, 0)
            self._stop_waiting(user, first)
        if self._has_turn:
            self._has_turn.hurry(TURN_SECONDS if self._waiting else None)

    def _cover(self, share: "Share") -> bool:
        needed = max(share.held - SMALL_BYTES, 0)
        more = needed - share.drawn
        fits = self._drawn[share.user] + more <= self._part_of_pool
        if more > 0 and not (fits and self._drawn.total() + more <= self._pool):
            return share is self._has_turn
        self._draw(share, needed)
        if share is self._has_turn:
            self._end_turn(share)
        return True

    def _end_turn(self, share: "Share") -> None:
        self._has_turn = None
        share.hurry(None)
        if share.user in self._waiting:  # Behind those who came during the turn.
            self._waiting[share.user] = self._waiting.pop(share.user)

    def _draw(self, share: "Share", size: int) -> None:
        self._drawn[share.user] += size - share.drawn
        share.drawn = size
        if not self._drawn[share.user]:
            del self._drawn[share.user]

    def _stop_waiting(self, user: Hashable, share: "Share") -> None:
        self._waiting[user].remove(share)
        if not self._waiting[user]:
            del self._waiting[user]
        share.is_covered.set()


class Share:
    """One request's account. Any thread may use it."""

    def __init__(
        self, whole: MemoryBudget, user: Callable[[], Hashable], cutoff: asyncio.Timeout
    ) -> None:
        self.held, self.limit, self.refusal = 0, whole.most, whole.refusal
        self.let_go = 0
        """What it has stopped holding since it was last settled."""
        self.drawn = 0
        """What it has of the pool."""
        self.is_covered = asyncio.Event()
        self.is_covered.set()
        self._is_in_the_way = asyncio.Event()
        self._whole, self._user, self._cutoff = whole, user, cutoff
        self._loop = asyncio.get_running_loop()
        self._was_counted = self._is_closed = False

    @cached_property
    def user(self) -> Hashable:
        return self._user()

    async def hold(self, size: int) -> None:
        if self._is_closed:  # A task that the request started has outlived it.
            return
        if size > self.limit:
            raise self.refusal()
        before, self.held = self.held, size
        self.let_go += max(before - size, 0)
        if max(before, size) > SMALL_BYTES:
            await run_on(self._loop, self._until_covered())

    async def until_in_the_way(self) -> None:
        await self._is_in_the_way.wait()

    def hurry(self, seconds: float | None) -> None:
        """End the request after so long at the latest, or with None let it be."""
        if seconds is None:
            self._is_in_the_way.clear()
        else:
            self._is_in_the_way.set()
        cutoff = self._cutoff
        if not cutoff.expired() and (seconds is None or cutoff.when() is None):
            cutoff.reschedule(seconds and self._loop.time() + seconds)

    def close(self) -> None:
        self._is_closed, self.held, self.let_go = True, 0, self.let_go + self.held
        if self._was_counted:
            self._whole.settle(self)

    async def _until_covered(self) -> None:
        if not self._is_closed:
            self._was_counted = True
            self._whole.settle(self)
            try:
                async with asyncio.timeout(WAIT_SECONDS):
                    await self.is_covered.wait()
            except TimeoutError:
                raise UnavailableError(
                    f"The request waited {WAIT_SECONDS:g} s behind other large ones.",
                    "Try again, and send fewer at once.",
                ) from None


def tune_allocator() -> None:
    """Have glibc give freed memory back. It would keep each thread's peak, and those add up."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_M_ARENA_MAX, 1)
        set_option(_M_MMAP_THRESHOLD, _OWN_MAPPING_BYTES)


def _return_freed_memory() -> None:
    """Python's collector goes by the number of objects, and would leave large garbage for long."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
