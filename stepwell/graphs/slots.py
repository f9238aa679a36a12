"""How many steps run at once."""

import asyncio
from contextlib import suppress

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
        self._in_line = 0
        self._vacated = asyncio.Event()

    async def take(self) -> GiveBack | None:
        """Wait for a slot. Pass the result to `leave`."""
        if self._own_is_free and not self._in_line:
            self._own_is_free = False
            return None
        self._in_line += 1
        try:
            async with self._line:
                return await self._own_or_spare()
        finally:
            self._in_line -= 1

    async def leave(self, give_back: GiveBack | None) -> None:
        if give_back is None:
            self._own_is_free = True
        else:
            await asyncio.shield(give_back())
        self._vacated.set()

    async def _own_or_spare(self) -> GiveBack | None:
        while not self._own_is_free:
            self._vacated.clear()
            if give_back := await self._slot.borrow():
                return give_back
            with suppress(TimeoutError):
                async with asyncio.timeout(_RECHECK_SECONDS):
                    await self._vacated.wait()
        self._own_is_free = False
        return None
