"""What a webhook is told, as Redis keeps it until the receiver has accepted it."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from stepwell.config import limits
from stepwell.runtime.backend import Tenant
from stepwell.runtime.records import moment
from stepwell.runtime.runs import reading

State = Literal["delivered", "retrying", "abandoned"]


@dataclass(frozen=True)
class PendingWebhook:
    """From `lua/take_webhooks.lua`."""

    tenant: Tenant
    run: str
    id: str
    attempt: int
    leased_until: int
    kind: str
    at: int
    packed_url: bytes
    snapshot: list[Any]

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
        milliseconds = "" if pause is None else round(pause * 1000)
        outcome = (state, milliseconds, self.tenant.payloads.pack(details))
        await self.tenant.call("settle_notice", self.run, self.id, self.leased_until, *outcome)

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
    _, taken = await tenant.call("take_notices", most, round(lease * 1000))
    return [
        PendingWebhook(
            tenant, run.decode(), id.decode(), attempt, until, kind.decode(), at, url, snapshot
        )
        for run, id, attempt, until, kind, at, url, snapshot in taken
    ]
