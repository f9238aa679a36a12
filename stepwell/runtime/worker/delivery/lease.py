"""A worker's hold on one run, and every write that it makes to the run under that hold."""

import json
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

from stepwell.db.database import Argument
from stepwell.db.keys import decode
from stepwell.runtime.backend import Tenant
from stepwell.runtime.fence import Fence


class Holder(NamedTuple):
    """Who takes a run, and on what terms."""

    worker: str
    channel: str
    """Where the worker hears that one of its runs was cancelled."""
    lease_seconds: float
    crash_limit: int
    """A run that has lost this many workers in a row is not taken."""


@dataclass(frozen=True)
class Lease:
    tenant: Tenant
    token: str
    fields: dict[str, str]
    request: bytes
    journal: list[bytes]
    answers: dict[str, bytes]
    discards: list[str]
    """The runs whose checkpoints must go before this one starts."""

    @classmethod
    async def take(
        cls, tenant: Tenant, run_id: str, holder: Holder
    ) -> Self | Literal["stale", "suspect"]:
        token = uuid.uuid4().hex
        terms = (
            holder.worker,
            holder.channel,
            int(holder.lease_seconds * 1000),
            holder.crash_limit,
        )
        outcome, detail = await tenant.call("take", run_id, token, *terms)
        if outcome != "ok":
            return "suspect" if outcome == "suspect" else "stale"
        fields, request, journal, answers, discards = detail
        by_id = {
            id.decode(): answer for id, answer in zip(answers[::2], answers[1::2], strict=True)
        }
        runs = [run.decode() for run in discards]
        return cls(tenant, token, json.loads(fields), request, journal, by_id, runs)

    @property
    def run(self) -> str:
        return self.fields["id"]

    @cached_property
    def thread(self) -> str:
        return decode(self.fields["thread"])

    @property
    def skill(self) -> str:
        return decode(self.fields["skill"])

    @property
    def user(self) -> str | None:
        return decode(self.fields.get("user", "")) or None

    @cached_property
    def fence(self) -> Fence:
        return Fence(self.run, int(self.fields["epoch"]))

    async def write(self, script: str, *arguments: Argument) -> None:
        """Raises `FencedError` if the run has been released, or taken by another."""
        await self.tenant.call(script, *self.fence, *arguments)

    async def succeed(self, output: Any, drift_sample: str) -> None:
        payloads = self.tenant.payloads
        # A parent keeps its child's output, and may outlive the child's thread.
        if "parent" in self.fields:
            await self.write("finish", "succeeded", payloads.pack(output), drift_sample)
        else:
            packed = await payloads.put(self.thread, output, self.fence)
            await self.write("finish", "succeeded", packed, drift_sample)

    async def fail(self, error: str, drift_sample: str) -> None:
        await self.write("finish", "failed", self.tenant.payloads.pack(error), drift_sample)

    async def hand_back(self, refused_answers: Iterable[str] = ()) -> None:
        await self.write("hand_back", *refused_answers)

    async def forget_discards(self) -> None:
        key = self.tenant.keys.key("thread", self.thread, "discards")
        await self.tenant.backend.database.execute("SREM", key, *self.discards)


async def renew(tenant: Tenant, leases: Sequence[Lease], lease_seconds: float) -> list[str]:
    """Extend the leases, and give the tokens of the leases whose runs should stop."""
    pairs = [part for lease in leases for part in (lease.run, lease.token)]
    _, to_stop = await tenant.call("renew", int(lease_seconds * 1000), *pairs)
    return [token.decode() for token in to_stop]
