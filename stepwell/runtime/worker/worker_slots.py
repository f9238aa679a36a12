"""How many steps a worker runs at once. Each run has one slot, and borrows spare ones."""

import asyncio
from dataclasses import dataclass

from stepwell.core.loops import run_on
from stepwell.graphs.host import GiveBack
from stepwell.runtime.backend import Backend
from stepwell.runtime.fleet.queue import Wakeup
from stepwell.runtime.worker.skill_slots import SkillSlots


@dataclass
class WorkerSlot:
    """Room for one step on this worker and, if the skill sets `concurrency`, in the fleet."""

    pool: "WorkerSlots"
    wakeup: Wakeup
    skill_slot: str | None = None

    async def leave(self) -> None:
        self.pool.free.release()
        if self.skill_slot:
            await self.pool.skill_slots.release(self.skill_slot)

    async def borrow(self) -> GiveBack | None:
        loop = self.pool.backend.database.loop
        lending = asyncio.ensure_future(run_on(loop, self.pool.lend(self.wakeup)))
        try:
            slot = await asyncio.shield(lending)
        except asyncio.CancelledError:
            lending.add_done_callback(self._return_unused)
            raise
        return (lambda: run_on(loop, slot.leave())) if slot else None

    async def throttle(self, model: str) -> None:
        backend = self.pool.backend
        if rate := backend.settings.model_requests_per_second:
            await asyncio.sleep(await backend.fleet.book_model_call(model, rate))

    def _return_unused(self, lending: "asyncio.Future[WorkerSlot | None]") -> None:
        if not lending.cancelled() and not lending.exception() and (slot := lending.result()):
            asyncio.run_coroutine_threadsafe(slot.leave(), self.pool.backend.database.loop)


class WorkerSlots:
    def __init__(self, backend: Backend, size: int) -> None:
        self.backend = backend
        self.free = asyncio.Semaphore(size)
        self.skill_slots = SkillSlots(backend)

    async def admit(self, wakeup: Wakeup, patience: float) -> WorkerSlot | None:
        """`TimeoutError` if this worker stays full. Without a slot, the run waits in line."""
        async with asyncio.timeout(patience):
            await self.free.acquire()
        return await self._with_skill_slot(WorkerSlot(self, wakeup), waits=True)

    async def lend(self, wakeup: Wakeup) -> WorkerSlot | None:
        if self.free.locked():  # Also while a run waits to be admitted, which thus goes first.
            return None
        await self.free.acquire()
        return await self._with_skill_slot(WorkerSlot(self, wakeup), waits=False)

    async def _with_skill_slot(self, slot: WorkerSlot, *, waits: bool) -> WorkerSlot | None:
        wakeup = slot.wakeup
        if wakeup.concurrency is None:
            return slot
        try:
            waiter = wakeup if waits else None
            slot.skill_slot = await self.skill_slots.acquire(
                wakeup.skill, wakeup.concurrency, waiter
            )
        finally:
            if slot.skill_slot is None:
                self.free.release()
        return slot if slot.skill_slot else None
