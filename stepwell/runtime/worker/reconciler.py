"""Acting on whatever has fallen due. Every worker does it, and each action happens once."""

import asyncio
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVarTuple

import structlog

from stepwell.core.errors import describe
from stepwell.db.database import Partition, archived_owner
from stepwell.db.keys import decode
from stepwell.db.scripts import Duration, Name, Verbatim, script
from stepwell.runtime.backend import Backend, Tenant, in_plain_words
from stepwell.runtime.files import namespaces
from stepwell.runtime.langgraph_api.state.exclusion import editor_fence, end_edit
from stepwell.runtime.runs.program import bare_checkpointer
from stepwell.runtime.schedules import schedules
from stepwell.runtime.webhooks.dispatcher import Dispatcher
from stepwell.runtime.worker.slots import SkillSlots
from stepwell.runtime.worker.trimming import trim

log = structlog.get_logger()

Arguments = TypeVarTuple("Arguments")

_LONGEST_TICK_SECONDS = 0.1
_RETRY_SECONDS = 1
_BATCH = 200
_TENANTS_AT_ONCE = 16
_COMPLAINT_SECONDS = 60
_DAY_MILLISECONDS = 86_400_000
_PRUNING_SECONDS = 60
_JOBS_ASIDE = 16


class Reconciler:
    """The job that visits a tenant when something falls due, and all once a lease to be sure.

    Each visit is a task of its own, so a tenant whose shard is down holds up no other.
    """

    def __init__(self, backend: Backend, slots: SkillSlots, dispatcher: Dispatcher) -> None:
        self._backend, self._slots, self._dispatcher = backend, slots, dispatcher
        settings = backend.settings
        self._lease = settings.lease_seconds
        self._retention = int(settings.retention_days * _DAY_MILLISECONDS)
        days = settings.thread_retention_days
        self._thread_retention = None if days is None else int(days * _DAY_MILLISECONDS)
        self._last_reply = time.monotonic()
        self._silent_until = -math.inf
        self._next_sweep = 0.0
        self._visits: dict[str, float] = {}
        self._visiting: set[str] = set()
        self._busy_aside: set[tuple[str, str]] = set()
        self._room_aside = asyncio.Semaphore(_JOBS_ASIDE)
        self._complaints: set[tuple[str, str]] = set()
        self._forget_complaints_at = 0.0

    async def run(self) -> None:
        tick = min(_LONGEST_TICK_SECONDS, self._lease / 8)
        with self._backend.notifications.listening(
            self._backend.fleet.keys.key("due"), self._on_news
        ):
            async with asyncio.TaskGroup() as visits:
                while True:
                    await self._slots.reclaim()
                    self._note_reply()
                    if time.monotonic() >= self._next_sweep:
                        self._next_sweep = time.monotonic() + self._lease
                        for name in await self._backend.fleet.tenants():
                            self._expect(name, 0)
                    await self._begin_visits(visits, tick)
                    await asyncio.sleep(tick)

    async def _begin_visits(self, visits: asyncio.TaskGroup, tick: float) -> None:
        now = time.monotonic()
        due = [name for name, at in self._visits.items() if at <= now]
        due = [name for name in due if name not in self._visiting]
        for at in range(0, len(due), _TENANTS_AT_ONCE):
            some = due[at : at + _TENANTS_AT_ONCE]
            self._visiting.update(some)
            await asyncio.wait(
                [visits.create_task(self._visit(name, visits)) for name in some], timeout=tick
            )

    def _on_news(self, message: bytes | None) -> None:
        if message is None:
            self._next_sweep = 0
        else:
            tenant, milliseconds = message.decode().split()
            self._expect(decode(tenant), float(milliseconds) / 1000)

    def _expect(self, tenant: str, seconds: float) -> None:
        self._visits[tenant] = min(self._visits.get(tenant, math.inf), time.monotonic() + seconds)

    async def _visit(self, name: str, tasks: asyncio.TaskGroup) -> None:
        del self._visits[name]
        tenant = Tenant(self._backend, name)
        try:
            with self._put_off_on_error(tenant):
                while await self._attend(tenant, tasks):
                    pass
        finally:
            self._visiting.discard(name)

    async def _attend(self, tenant: Tenant, tasks: asyncio.TaskGroup) -> bool:
        """Gives whether more is due at once."""
        now, *times = await _peek(tenant.partition, self._retention, self._thread_retention)
        self._note_reply()
        run, expiry, schedule, webhook, blobs = (math.inf if at is None else at for at in times)
        has_more = False
        if min(run, expiry) <= now:
            with self._put_off_on_error(tenant):
                has_more = await self._reconcile(tenant, now, tasks)
        if webhook <= now:
            with self._put_off_on_error(tenant):
                await self._dispatcher.collect(tenant)
        if schedule <= now:
            schedule = math.inf  # One that failed stays due, and must not bring a visit each tick.
            with self._put_off_on_error(tenant):
                await schedules.fire_due(tenant, now)
                schedule = now
        if blobs <= now:
            blobs = math.inf
            self._aside(tasks, tenant, "blobs", namespaces.sweep, tenant)
        self._expect(tenant.name, (min(run, expiry, schedule, webhook, blobs) - now) / 1000)
        return has_more

    def _aside(
        self,
        tasks: asyncio.TaskGroup,
        tenant: Tenant,
        name: str,
        work: Callable[[*Arguments], Awaitable[None]],
        *arguments: *Arguments,
    ) -> None:
        """Beside the visits, so that a slow blob store delays no takeover."""

        async def do() -> None:
            try:
                async with self._room_aside:
                    with self._put_off_on_error(tenant):
                        await work(*arguments)
                        self._expect(tenant.name, 0)
            finally:
                self._busy_aside.discard((tenant.name, name))

        if (tenant.name, name) not in self._busy_aside:
            self._busy_aside.add((tenant.name, name))
            tasks.create_task(do())

    @contextmanager
    def _put_off_on_error(self, tenant: Tenant) -> Iterator[None]:
        """One kind of work that fails must not stop the others."""
        try:
            yield
        except Exception as error:  # noqa: BLE001 - it is logged, and tried again
            self._complain(tenant, describe(error))
            self._expect(tenant.name, _RETRY_SECONDS)

    async def _reconcile(self, tenant: Tenant, now: int, tasks: asyncio.TaskGroup) -> bool:
        limit = self._backend.settings.max_deliveries
        crash_error = tenant.payloads.pack(
            f"The run lost its worker {limit} times without finishing a step. The step may crash "
            "the process or use up its RAM; `stepwell runs trace` names it. Fix that, then retry."
        )
        # While Redis was away no worker could renew a lease, so each gets time to do so now.
        back_at = max(self._silent_until, self._backend.database.recovered_at)
        leases_ended_by = now if time.monotonic() > back_at + self._lease else 0
        has_more, troubles, to_prune, to_trim = await _reconcile(
            tenant,
            leases_ended_by,
            limit,
            crash_error,
            self._retention,
            _BATCH,
            self._thread_retention,
        )
        self._note_reply()
        for id, cause in troubles:
            if owner := archived_owner(cause):
                self._aside(
                    tasks, tenant, owner, self._backend.restorer.restore, tenant.keys, owner
                )
            else:
                self._complain(tenant, f"{id}: {in_plain_words(cause)}")
        for thread in to_prune:
            self._aside(tasks, tenant, f"prune {thread}", _prune, tenant, thread)
        for thread in to_trim:
            self._aside(tasks, tenant, f"trim {thread}", trim, tenant, thread)
        return has_more

    def _note_reply(self) -> None:
        now = time.monotonic()
        if now - self._last_reply > self._lease / 2:
            self._silent_until = now
        self._last_reply = now

    def _complain(self, tenant: Tenant, error: str) -> None:
        if time.monotonic() > self._forget_complaints_at:
            self._forget_complaints_at = time.monotonic() + _COMPLAINT_SECONDS
            self._complaints.clear()
        if (tenant.name, error) not in self._complaints:
            self._complaints.add((tenant.name, error))
            log.warning("due work is put off", tenant=tenant.name, error=error)


@script
async def _peek(
    tenant: Partition, retention: int, thread_retention: int | None
) -> tuple[int, int | None, int | None, int | None, int | None, int | None]:
    """The time, then when a run, an expiry, a schedule, a webhook and blobs next fall due."""


@script
async def _reconcile(
    tenant: Tenant,
    leases_ended_by: int,
    max_crashes: int,
    crash_error: bytes,
    retention: int,
    batch: int,
    thread_retention: int | None,
) -> tuple[bool, list[tuple[Name, str]], list[Name], list[Name]]:
    """Whether more is due, what could not be done and why, and the threads to prune and to trim."""


async def _prune(tenant: Tenant, thread: str) -> None:
    """Remove the old checkpoints of a thread whose runs have expired. No skill is imported.

    No script can do it: which checkpoints the latest rests on is in records that may be encrypted.
    A run that comes meanwhile waits, as it does for an edit.
    """
    epoch = secrets.randbits(48)
    if not (begun := await _begin_pruning(tenant, thread, epoch, _PRUNING_SECONDS)):
        return
    updated, has_journals, rolled_back = begun
    checkpointer, change = bare_checkpointer(tenant, editor_fence(thread, epoch)), {}
    try:
        if rolled_back:  # Or their state would be taken for the latest.
            await checkpointer.delete_runs(thread, rolled_back)
        await checkpointer.drop_history(thread, has_journals=has_journals)
        change = {"pruned": updated}
    finally:
        await end_edit(tenant, thread, epoch, change, b"")


@script
async def _begin_pruning(
    tenant: Tenant, thread: Name, epoch: Verbatim[int], lease: Duration
) -> tuple[str, bool, list[str]] | None:
    """Unless it is in use: when it last changed, whether it has journals, the runs to roll back."""
