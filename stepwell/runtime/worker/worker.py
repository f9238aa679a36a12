"""Taking runs from the queues, for as long as a slot is free and nobody says stop."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import structlog
from redis.exceptions import RedisError

from stepwell.blobs.folder import remove_orphans
from stepwell.blobs.store import has_store
from stepwell.core.errors import UnavailableError
from stepwell.core.loops import cancel_all
from stepwell.graphs.engine.patches import install_patches
from stepwell.runtime.access import readers
from stepwell.runtime.backend import Backend, Tenant
from stepwell.runtime.fleet.queue import Wakeup
from stepwell.runtime.fleet.registry import LiveWorker
from stepwell.runtime.runs.program import free_versions
from stepwell.runtime.webhooks.dispatcher import Dispatcher
from stepwell.runtime.worker.archiver import Archiver
from stepwell.runtime.worker.canary_watch import CanaryWatch
from stepwell.runtime.worker.delivery.delivery import RELEASE_SECONDS, Delivery
from stepwell.runtime.worker.delivery.graph_loop import GraphLoop
from stepwell.runtime.worker.delivery.lease import Lease, OnArchivedThread, Suspect
from stepwell.runtime.worker.fetching import Fetcher
from stepwell.runtime.worker.leases import RENEWALS_A_LEASE, Leases, Taken
from stepwell.runtime.worker.quarantine import Quarantine
from stepwell.runtime.worker.reconciler import Reconciler
from stepwell.runtime.worker.slots import WorkerSlot, WorkerSlots

log = structlog.get_logger()

_SLOT_SECONDS = 2
_RESTART_SECONDS = 0.5
_RECONNECT_SECONDS = 0.1
_DELIVERIES_ALONE = 2
_HELPINGS = 4
"""The workers of one command take turns at a burst, each in about this many parts."""


class Worker:
    def __init__(
        self,
        backend: Backend,
        queues: Sequence[str],
        concurrency: int,
        *,
        listed: bool = True,
        processes: int = 1,
    ) -> None:
        """One that is not `listed` is about to leave again, so nobody should count on it.

        `processes` is how many workers its command runs.
        """
        install_patches()  # On a LangGraph that is refused, it must take no run.
        self._backend, self._settings = backend, backend.settings
        self._queues, self.concurrency, self._listed = list(queues), concurrency, listed
        # One process with free slots would take a whole burst, and leave the other cores idle.
        self._shares = _HELPINGS * processes if processes > 1 else 1
        self._slots = WorkerSlots(backend, concurrency)
        self._leases = Leases(backend, max(self._settings.max_deliveries - _DELIVERIES_ALONE, 1))
        self._quarantine = Quarantine(backend)
        self._fetcher = Fetcher(backend)
        self._dispatcher = Dispatcher(backend)
        self._canaries = CanaryWatch(backend)
        self.graph_loop = GraphLoop(backend)
        self._runs: set[asyncio.Task[None]] = set()
        self._has_free_slot = asyncio.Event()
        self._draining = asyncio.Event()
        self._has_read_old_runs = asyncio.Event()
        self._started_at = datetime.now(UTC)

    @property
    def runs(self) -> int:
        return len(self._runs)

    @property
    def is_draining(self) -> bool:
        return self._draining.is_set()

    def drain(self) -> None:
        """Take no more runs, and hand over each one at the end of its step, or else at once."""
        if self._draining.is_set():
            self._leases.stop()
            return
        log.info("worker draining", runs=len(self._runs), seconds=self._settings.drain_seconds)
        self._draining.set()
        self._leases.drain()
        self._quarantine.drain()

    def hurry(self) -> None:
        """Take no more runs, and hand over each one at once."""
        if not self._draining.is_set():
            self.drain()
        self._leases.stop()

    async def run(self) -> None:
        """Returns once it has drained."""
        name = self._leases.holder.worker
        intake = [_keep_running(partial(self._take_in, queue)) for queue in self._queues]
        reconciler = Reconciler(self._backend, self._slots.skill_slots, self._dispatcher)
        intake.append(_keep_running(partial(self._reconcile, reconciler)))
        intake.append(_keep_running(self._canaries.run))
        intake.append(_keep_running(self._free_versions))
        if self._listed and has_store(self._settings):
            intake.append(_keep_running(self._archive))
        upkeep = [_keep_running(self._leases.keep), _keep_running(self._heartbeat)]
        log.info("worker started", worker=name, queues=self._queues, concurrency=self.concurrency)
        try:
            await asyncio.to_thread(remove_orphans)
            await self._draining.wait()
            await cancel_all(intake)
            await self._hand_over()
            if not self._listed and self._settings.webhook_hosts:
                # Perhaps no worker comes after this one, to tell of the run that it has ended.
                await self._dispatcher.collect(Tenant(self._backend, self._settings.tenant))
        finally:
            # From here on an outage is not waited out: the leases will hand over what is left.
            self._backend.database.patience = 0
            await cancel_all([*intake, *upkeep, *self._runs])
            await self._leases.aclose()
            await self._fetcher.aclose()
            await self._dispatcher.aclose()
            await self.graph_loop.aclose()
        with suppress(UnavailableError):
            await self._backend.fleet.heartbeat(name, "", 0)
            if not self._listed:  # Perhaps no worker comes after this one, to judge its run.
                await self._canaries.look()
        log.info("worker stopped", worker=name)

    async def _reconcile(self, reconciler: Reconciler) -> None:
        await readers.restrict_threads_of_format_1(self._backend)  # Before their runs expire.
        self._has_read_old_runs.set()
        await reconciler.run()

    async def _archive(self) -> None:
        await self._has_read_old_runs.wait()  # Or that would bring each of them back.
        await Archiver(self._backend).run()

    async def _free_versions(self) -> None:
        while True:
            await asyncio.sleep(self._settings.lease_seconds)
            await free_versions(self._backend, self.graph_loop.let_go)

    async def _hand_over(self) -> None:
        for patience in (self._settings.drain_seconds, RELEASE_SECONDS):
            if self._runs:
                await asyncio.wait(self._runs, timeout=patience)
            self._leases.stop()

    async def _take_in(self, name: str) -> None:
        """Receive one queue's messages, but only for free slots, so that no run is hoarded."""
        queue, lease = self._backend.queue, self._settings.lease_seconds
        await queue.drop_old_messages(name)
        while True:
            # Only the bell's own connection raises these. `receive` waits an outage out.
            with suppress(RedisError, OSError):
                async with queue.bell(name, lease) as ring:
                    while True:
                        most = await self._free_slots()
                        wakeups = await queue.receive(name, most, self._shares)
                        await asyncio.gather(*map(self._admit, wakeups))
                        if len(wakeups) < most:
                            await ring()
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def _free_slots(self) -> int:
        while len(self._runs) >= self.concurrency:
            self._has_free_slot.clear()
            await self._has_free_slot.wait()
        return self.concurrency - len(self._runs)

    async def _admit(self, wakeup: Wakeup) -> None:
        try:
            slot = await self._slots.admit(wakeup, _SLOT_SECONDS)
        except TimeoutError:
            await self._pass_on(wakeup)
            return
        run = asyncio.create_task(self._serve(slot))
        self._runs.add(run)
        run.add_done_callback(self._ended)

    async def _serve(self, slot: WorkerSlot) -> None:
        taken: Taken = slot.wakeup
        try:
            while isinstance(taken, Wakeup):
                if self._draining.is_set():
                    return await self._pass_on(taken)
                if not await slot.add_skill_slot(taken):
                    return None
                taken = await self._leases.take(taken)
            if isinstance(taken, Lease):
                await self._leases.deliver(Delivery(taken, self.graph_loop, slot))
                if taken.record.side:
                    self._canaries.look_soon()
            elif isinstance(taken, Suspect):
                await self._quarantine.deliver(taken)
            elif isinstance(taken, OnArchivedThread):
                self._fetcher.begin(taken)
        except Exception:
            about = {"run": taken.run} if isinstance(taken, Lease | Suspect) else {}
            log.exception("delivery failed, and will be made again", **about)
        finally:
            await slot.leave()

    async def _pass_on(self, wakeup: Wakeup) -> None:
        await self._backend.queue.send([(wakeup, 0)])

    def _ended(self, run: asyncio.Task[None]) -> None:
        self._runs.discard(run)
        self._has_free_slot.set()

    async def _heartbeat(self) -> None:
        holder = self._leases.holder
        while True:
            await self._slots.skill_slots.renew()
            if self._listed:
                details = LiveWorker(
                    name=holder.worker,
                    queues=[] if self._draining.is_set() else self._queues,
                    concurrency=self.concurrency,
                    runs=len(self._runs),
                    started_at=self._started_at,
                )
                await self._backend.fleet.heartbeat(
                    holder.worker, details.model_dump_json(), holder.lease_seconds
                )
            await asyncio.sleep(holder.lease_seconds / RENEWALS_A_LEASE)


def _keep_running(job: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
    async def repeat() -> None:
        while True:
            try:
                return await job()
            except Exception:
                log.exception("a job of the worker failed, and starts again")
            await asyncio.sleep(_RESTART_SECONDS)

    return asyncio.create_task(repeat())
