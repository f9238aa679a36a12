"""A worker's sending of webhooks, beside its runs and in no slot of theirs."""

import asyncio
import json
import random
from collections import Counter
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Literal, get_args

import structlog

from stepwell.config import limits
from stepwell.core.errors import StepwellError, UnavailableError
from stepwell.core.loops import cancel_all
from stepwell.db.keys import encode
from stepwell.db.scripts import Duration, script
from stepwell.runtime.backend import Backend, Tenant
from stepwell.runtime.records import moment
from stepwell.runtime.runs import reading
from stepwell.runtime.runs.reading import Snapshot
from stepwell.runtime.runs.webhook_targets import Target
from stepwell.runtime.webhooks.sender import NO_SECRET, Sender
from stepwell.telemetry import metrics

log = structlog.get_logger()
State = Literal["delivered", "retrying", "abandoned"]


_AT_ONCE = 128
_AT_ONCE_A_TENANT = 32
_FIRST_PAUSE_SECONDS = 1
_GROWTH = 3
_LONGEST_PAUSE_SECONDS = 3600
_JITTER = 0.1
_PARTING_SECONDS = 5
_READING_SECONDS = 60

_attempts = metrics.counters("webhook_attempts", "Attempts to send a webhook.", "outcome")


@dataclass(frozen=True)
class PendingWebhook:
    """One thing to tell a run's URL, leased for one attempt."""

    tenant: Tenant
    run: str
    id: str
    attempt: int
    leased_until: int
    kind: str
    at: int
    packed_url: bytes
    snapshot: Snapshot

    async def bring_back_thread(self) -> None:
        """A long output is stored with its thread, which may have been archived meanwhile."""
        tenant, output = self.tenant, self.snapshot.output
        if output and tenant.payloads.get_if_small(output) is None:
            owner = f"thread:{encode(self.snapshot.record.thread)}"
            await tenant.backend.restorer.restore(tenant.keys, owner)

    async def body(self) -> bytes:
        """The same bytes for every attempt."""
        run = (await reading.as_run(self.tenant, self.snapshot)).model_dump(mode="json")
        body = self._body_of(run, is_abridged=False)
        if len(body) <= limits.WEBHOOK_BYTES:
            return body
        # A receiver that refuses so large a body would never hear of the run at all.
        return self._body_of(run | {"output": None, "error": None, "questions": []}, True)

    async def settle(self, state: State, pause: float | None, details: dict[str, Any]) -> None:
        packed = self.tenant.payloads.pack(details)
        await _settle_webhook(
            self.tenant, self.run, self.id, self.leased_until, state, pause, packed
        )

    def _body_of(self, run: dict[str, Any], is_abridged: bool) -> bytes:
        body = {
            "type": f"run.{self.kind}",
            "timestamp": moment(self.at).isoformat(timespec="milliseconds"),
            "tenant": self.tenant.name,
            "abridged": is_abridged,
            "data": run,
        }
        return json.dumps(body, separators=(",", ":")).encode()


async def take_due(tenant: Tenant, most: int, lease: float) -> list[PendingWebhook]:
    return [PendingWebhook(tenant, *row) for row in await _take_webhooks(tenant, most, lease)]


@script
async def _take_webhooks(
    tenant: Tenant, most: int, lease: Duration
) -> list[tuple[str, str, int, int, str, int, bytes, Snapshot]]: ...


@script
async def _settle_webhook(
    tenant: Tenant,
    run_id: str,
    id: str,
    leased_until: int,
    state: State,
    pause: Duration | None,
    details: bytes,
) -> None:
    """Record how an attempt went. With no pause, it was the last."""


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
        await cancel_all(self._sending)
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
            target = Target.of(await webhook.tenant.payloads.get("", webhook.packed_url))
            code = await self._sender.post(target, webhook.id, await self._read(webhook))
        except StepwellError as error:
            return details | {"error": str(error)}
        return details | {"code": code, "error": _refusal(target, code)}

    async def _read(self, webhook: PendingWebhook) -> bytes:
        """Its body. One that waits for the blob store must not hold up the others."""
        try:
            await asyncio.wait_for(webhook.bring_back_thread(), _READING_SECONDS)
            async with self._reading:  # One output at a time is in RAM, however large.
                return await asyncio.wait_for(webhook.body(), _READING_SECONDS)
        except TimeoutError:
            raise UnavailableError(
                f"The run's output could not be read in {_READING_SECONDS} seconds.",
                "Check Redis and the blob store with `stepwell doctor`.",
            ) from None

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
