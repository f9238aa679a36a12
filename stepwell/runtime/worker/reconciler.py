"""Acting on whatever has fallen due. Every worker does it, and each action happens once."""

import asyncio
import time

import structlog

from stepwell.core.errors import StepwellError
from stepwell.runtime import schedules
from stepwell.runtime.backend import Backend, Tenant
from stepwell.runtime.scripts import script
from stepwell.runtime.worker.slots import Slots

log = structlog.get_logger()

_LONGEST_TICK_SECONDS = 0.25
_BATCH = 200
_COMPLAINT_SECONDS = 60


class Reconciler:
    def __init__(self, backend: Backend, slots: Slots) -> None:
        self._backend, self._slots = backend, slots
        self._lease = backend.settings.lease_seconds
        self._retention = int(backend.settings.retention_days * 86_400_000)
        self._last_reply = time.monotonic()
        self._grace_until = 0.0
        self._quiet_until = 0.0

    async def run(self) -> None:
        tick = min(_LONGEST_TICK_SECONDS, self._lease / 8)
        while True:
            tenants = await self._backend.fleet.tenants()
            self._note_reply()
            for name in tenants:
                await self._visit(Tenant(self._backend, name))
            await self._slots.reclaim()
            await asyncio.sleep(tick)

    async def _visit(self, tenant: Tenant) -> None:
        try:
            now, due_runs, due_schedules = await self._backend.database.call(
                script("peek"), tenant.keys, self._retention
            )
            self._note_reply()
            while due_runs:
                due_runs = await self._reconcile(tenant)
            if due_schedules:
                await schedules.fire_due(tenant, now)
        except StepwellError as error:  # One tenant's trouble must not stop the others' timers.
            if time.monotonic() > self._quiet_until:
                self._quiet_until = time.monotonic() + _COMPLAINT_SECONDS
                log.warning("due work is put off", tenant=tenant.name, error=str(error))

    async def _reconcile(self, tenant: Tenant) -> bool:
        limit = self._backend.settings.max_deliveries
        crash_error = tenant.payloads.pack(
            f"The run lost its worker {limit} times without finishing a step. The step may crash "
            "the process or use up its RAM; `stepwell runs trace` names it. Fix that, then retry."
        )
        may_expire = int(time.monotonic() > self._grace_until)
        _, has_more = await tenant.call(
            "reconcile", may_expire, limit, crash_error, self._retention, _BATCH
        )
        self._note_reply()
        return bool(has_more)

    def _note_reply(self) -> None:
        """While Redis was silent no worker could renew a lease, so each gets time to do so now."""
        now = time.monotonic()
        if now - self._last_reply > self._lease / 2:
            self._grace_until = now + self._lease
        self._last_reply = now
