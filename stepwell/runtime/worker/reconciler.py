"""Acting on whatever has fallen due. Every worker does it, and each action happens once."""

import asyncio
import math
import time

import structlog

from stepwell.core.errors import StepwellError
from stepwell.core.keys import decode
from stepwell.runtime import schedules
from stepwell.runtime.backend import Backend, Tenant
from stepwell.runtime.scripts import script
from stepwell.runtime.webhooks.courier import Courier
from stepwell.runtime.worker.slots import Slots

log = structlog.get_logger()

_LONGEST_TICK_SECONDS = 0.1
_RETRY_SECONDS = 1
_BATCH = 200
_COMPLAINT_SECONDS = 60


class Reconciler:
    """It visits a tenant when something falls due, and all of them once a lease to be sure."""

    def __init__(self, backend: Backend, slots: Slots, courier: Courier) -> None:
        self._backend, self._slots, self._courier = backend, slots, courier
        self._lease = backend.settings.lease_seconds
        self._retention = int(backend.settings.retention_days * 86_400_000)
        self._last_reply = time.monotonic()
        self._grace_until = 0.0
        self._quiet_until = 0.0
        self._next_sweep = 0.0
        self._visits: dict[str, float] = {}

    async def run(self) -> None:
        tick = min(_LONGEST_TICK_SECONDS, self._lease / 8)
        with self._backend.signals.listening(self._backend.fleet.keys.key("due"), self._on_news):
            while True:
                await self._slots.reclaim()
                self._note_reply()
                if time.monotonic() >= self._next_sweep:
                    self._next_sweep = time.monotonic() + self._lease
                    for name in await self._backend.fleet.tenants():
                        self._expect(name, 0)
                for name in [name for name, at in self._visits.items() if at <= time.monotonic()]:
                    del self._visits[name]
                    await self._visit(Tenant(self._backend, name))
                await asyncio.sleep(tick)

    def _on_news(self, message: bytes | None) -> None:
        if message is None:
            self._next_sweep = 0
        else:
            tenant, milliseconds = message.decode().split()
            self._expect(decode(tenant), float(milliseconds) / 1000)

    def _expect(self, tenant: str, seconds: float) -> None:
        self._visits[tenant] = min(self._visits.get(tenant, math.inf), time.monotonic() + seconds)

    async def _visit(self, tenant: Tenant) -> None:
        try:
            now, *times = await self._backend.database.call(
                script("peek"), tenant.keys, self._retention
            )
            self._note_reply()
            run, expiry, schedule, notice = (math.inf if at is None else at for at in times)
            while min(run, expiry) <= now and await self._reconcile(tenant):
                pass
            if notice <= now:
                await self._courier.collect(tenant)
            if schedule <= now:
                await schedules.fire_due(tenant, now)
            self._expect(tenant.name, (min(run, expiry, schedule, notice) - now) / 1000)
        except StepwellError as error:  # One tenant's trouble must not stop the others' timers.
            self._expect(tenant.name, _RETRY_SECONDS)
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
