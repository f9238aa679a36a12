"""What a webhook is told, as Redis keeps it until the receiver has accepted it."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from stepwell.config import limits
from stepwell.db.scripts import Duration, script
from stepwell.runtime.backend import Tenant
from stepwell.runtime.records import moment
from stepwell.runtime.runs import reading
from stepwell.runtime.runs.record import Snapshot

State = Literal["delivered", "retrying", "abandoned"]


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

    async def url(self) -> str:
        return str(await self.tenant.payloads.get("", self.packed_url))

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
