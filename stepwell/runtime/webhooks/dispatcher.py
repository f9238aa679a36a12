"""A worker's sending of webhooks, beside its runs and in no slot of theirs."""

import asyncio
import random
from collections import Counter
from http import HTTPStatus
from typing import Any, get_args

import structlog

from stepwell.core.errors import StepwellError
from stepwell.runtime.backend import Backend, Tenant
from stepwell.runtime.runs.webhook_targets import Target
from stepwell.runtime.webhooks.pending import PendingWebhook, State, take_due
from stepwell.runtime.webhooks.sender import NO_SECRET, Sender
from stepwell.telemetry import metrics

log = structlog.get_logger()

_AT_ONCE = 128
_AT_ONCE_A_TENANT = 32
_FIRST_PAUSE_SECONDS = 1
_GROWTH = 3
_LONGEST_PAUSE_SECONDS = 3600
_JITTER = 0.1
_PARTING_SECONDS = 5

_attempts = metrics.counters("webhook_attempts", "Attempts to send a webhook.", "outcome")


class Dispatcher:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._settings = backend, backend.settings
        self._sender = Sender(backend.settings)
        self._sending: dict[asyncio.Task[None], str] = {}
        self._reading = asyncio.Lock()
        if self._settings.webhook_hosts and self._settings.webhook_secret is None:
            log.warning(" ".join(NO_SECRET))
        for state in get_args(State):  # A counter that first shows as 1 has no increase.
            _attempts.labels(state)

    async def collect(self, tenant: Tenant) -> None:
        """Start on as many of the tenant's due webhooks as there is room for."""
        tenants_own = Counter(self._sending.values())[tenant.name]
        room = min(_AT_ONCE - len(self._sending), _AT_ONCE_A_TENANT - tenants_own)
        if room <= 0:
            return
        lease = self._settings.webhook_timeout_seconds + self._settings.lease_seconds
        for webhook in await take_due(tenant, room, lease):
            task = asyncio.create_task(self._deliver(webhook))
            self._sending[task] = tenant.name
            task.add_done_callback(self._sending.pop)

    async def aclose(self) -> None:
        """What is cut off here falls due again when its lease ends."""
        if self._sending:
            await asyncio.wait(self._sending, timeout=_PARTING_SECONDS)
        if cut_off := [task for task in self._sending if task.cancel()]:
            await asyncio.wait(cut_off)
        self._sender.close()

    async def _deliver(self, webhook: PendingWebhook) -> None:
        about = {"tenant": webhook.tenant.name, "run": webhook.run, "webhook": webhook.id}
        with structlog.contextvars.bound_contextvars(**about):
            try:
                await self._settle(webhook, await self._attempt(webhook))
            except Exception:
                log.exception("sending a webhook failed, and will be tried again")

    async def _attempt(self, webhook: PendingWebhook) -> dict[str, Any]:
        details: dict[str, Any] = {"kind": f"run.{webhook.kind}", "code": None, "error": None}
        try:
            target = Target.of(await webhook.url())
            async with self._reading:  # One output at a time is in RAM, however large.
                body = await webhook.body()
            code = await self._sender.post(target, webhook.id, body)
        except StepwellError as error:
            return details | {"error": str(error)}
        return details | {"code": code, "error": _refusal(target, code)}

    async def _settle(self, webhook: PendingWebhook, details: dict[str, Any]) -> None:
        pause = pause_after(webhook.attempt, self._settings.webhook_retry_hours)
        state: State
        if details["error"] is None:
            log.info("webhook delivered", attempt=webhook.attempt)
            state, pause = "delivered", None
        elif pause is None or details["code"] == HTTPStatus.GONE:
            log.error("webhook abandoned", attempt=webhook.attempt, error=details["error"])
            state, pause = "abandoned", None
        else:
            log.warning("webhook not accepted", attempt=webhook.attempt, error=details["error"])
            state, pause = "retrying", pause * random.uniform(1, 1 + _JITTER)
        _attempts.labels(state).inc()
        await webhook.settle(state, pause, details)


def pause_after(attempt: int, hours: float) -> float | None:
    """None once the pauses add up to `hours`. So time without a worker does not count."""
    left, pause = hours * 3600, float(_FIRST_PAUSE_SECONDS)
    for _ in range(attempt - 1):
        left, pause = left - pause, min(pause * _GROWTH, _LONGEST_PAUSE_SECONDS)
    return min(pause, left) if left > 0 else None


def _refusal(target: Target, code: int) -> str | None:
    match code // 100:
        case 2:
            return None
        case 3:
            return f"{target.origin} replied {code}. No redirect is followed: give the final URL."
    return f"{target.origin} replied {code}. Check the receiver."
