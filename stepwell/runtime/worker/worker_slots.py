"""How many steps a worker runs at once. Each run has one seat, and borrows spare ones."""

import asyncio
from dataclasses import dataclass

from stepwell.core.loops import run_on
from stepwell.graphs.host import GiveBack
from stepwell.runtime.backend import Backend
from stepwell.runtime.fleet.queue import Wakeup
from stepwell.runtime.worker.skill_slots import Slots


@dataclass
class Seat:
    """Room for one step on this worker and, if the skill sets `concurrency`, in the fleet."""

    room: "Room"
    wakeup: Wakeup
    slot: str | None = None

    async def leave(self) -> None:
        self.room.seats.release()
        if self.slot:
            await self.room.slots.release(self.slot)

    async def borrow(self) -> GiveBack | None:
        loop = self.room.backend.database.loop
        lending = asyncio.ensure_future(run_on(loop, self.room.lend(self.wakeup)))
        try:
            seat = await asyncio.shield(lending)
        except asyncio.CancelledError:
            lending.add_done_callback(self._return_unused)
            raise
        return (lambda: run_on(loop, seat.leave())) if seat else None

    async def throttle(self, model: str) -> None:
        backend = self.room.backend
        if rate := backend.settings.model_requests_per_second:
            await asyncio.sleep(await backend.fleet.book_model_call(model, rate))

    def _return_unused(self, lending: "asyncio.Future[Seat | None]") -> None:
        if not lending.cancelled() and not lending.exception() and (seat := lending.result()):
            asyncio.run_coroutine_threadsafe(seat.leave(), self.room.backend.database.loop)


class Room:
    def __init__(self, backend: Backend, size: int) -> None:
        self.backend = backend
        self.seats = asyncio.Semaphore(size)
        self.slots = Slots(backend)

    async def admit(self, wakeup: Wakeup, patience: float) -> Seat | None:
        """`TimeoutError` if this worker stays full. Without a slot, the run waits in line."""
        async with asyncio.timeout(patience):
            await self.seats.acquire()
        return await self._with_slot(Seat(self, wakeup), waits=True)

    async def lend(self, wakeup: Wakeup) -> Seat | None:
        if self.seats.locked():  # Also while a run waits to be admitted, which thus goes first.
            return None
        await self.seats.acquire()
        return await self._with_slot(Seat(self, wakeup), waits=False)

    async def _with_slot(self, seat: Seat, *, waits: bool) -> Seat | None:
        wakeup = seat.wakeup
        if wakeup.concurrency is None:
            return seat
        try:
            waiter = wakeup if waits else None
            seat.slot = await self.slots.acquire(wakeup.skill, wakeup.concurrency, waiter)
        finally:
            if seat.slot is None:
                self.seats.release()
        return seat if seat.slot else None
