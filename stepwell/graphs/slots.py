"""How many steps run at once."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from stepwell.graphs.host import GiveBack, Slot

_RECHECK_SECONDS = 0.05


class StepSlots:
    """Admits the steps directly below one run, or below one step.

    They share their parent's own slot, so nested steps can always go on, and borrow spare
    capacity to run side by side. Only the first in line asks, so a fan-out starves no other run.
    """

    def __init__(self, slot: Slot) -> None:
        self._slot = slot
        self._own_is_free = True
        self._line = asyncio.Lock()
        self._vacated = asyncio.Event()

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        async with self._line:
            give_back = await self._take()
        try:
            yield
        finally:
            if give_back is None:
                self._own_is_free = True
            else:
                await asyncio.shield(give_back())
            self._vacated.set()

    async def _take(self) -> GiveBack | None:
        while not self._own_is_free:
            self._vacated.clear()
            if give_back := await self._slot.borrow():
                return give_back
            with suppress(TimeoutError):
                async with asyncio.timeout(_RECHECK_SECONDS):
                    await self._vacated.wait()
        self._own_is_free = False
        return None
