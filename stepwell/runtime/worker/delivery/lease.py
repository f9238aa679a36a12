"""A worker's lease on one run. Every write under it raises `FencedError` once it is lost."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import structlog
from pydantic import Json
from redis.exceptions import RedisError

from stepwell.core.errors import UnavailableError, describe
from stepwell.db.scripts import Duration, Hash, script
from stepwell.graphs.host import Parked, Wait
from stepwell.runtime.backend import RefusalError, Tenant
from stepwell.runtime.fence import Fence
from stepwell.runtime.fleet.queue import Wakeup
from stepwell.runtime.records import Status
from stepwell.runtime.runs.reading import RunRecord

log = structlog.get_logger()

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 1


class Holder(NamedTuple):
    """Who takes a run, and on what terms."""

    worker: str
    channel: str
    """Where the worker hears that one of its runs was cancelled."""
    lease_seconds: float
    crash_limit: int
    """A run that has lost this many workers in a row is not taken."""


class Suspect(NamedTuple):
    """A run that has lost too many workers to be taken outside quarantine."""

    tenant: str
    run: str


class OnArchivedThread(NamedTuple):
    """A run that is not taken until its thread is back in Redis."""

    tenant: str
    run: str
    thread: str
    """Encoded."""


class _Pauses(NamedTuple):
    waits: Hash[Json[Wait]]
    scopes: Hash[str]
    children: list[str]


@dataclass(frozen=True)
class Lease:
    """A run that this worker has taken, with all that `lua/take.lua` read of it."""

    tenant: Tenant
    token: str
    record: RunRecord
    request: bytes
    journal: list[bytes]
    answers: dict[str, bytes]
    discards: list[str]
    """The runs whose checkpoints must go before this one starts."""
    may_have_files: bool
    pauses: _Pauses

    @classmethod
    async def take(
        cls, tenant: Tenant, which: Wakeup | str, holder: Holder
    ) -> Self | Suspect | OnArchivedThread | Wakeup | None:
        """Take the next run of a wake-up's line, or the run with this id. None if there is none.

        A run that needs a skill slot moves to its skill's line, whose wake-up is the result.
        """
        token = uuid.uuid4().hex
        line, run_id = (None, which) if isinstance(which, str) else (which.line, None)
        try:
            return cls(tenant, token, *await _take(tenant, line, run_id, token, *holder))
        except RefusalError as refusal:
            if refusal.reason == "needs_slot":
                return Wakeup.of(tenant.name, refusal.detail)
            if refusal.reason == "archived":
                return OnArchivedThread(tenant.name, *refusal.detail.split())
            return Suspect(tenant.name, refusal.detail) if refusal.reason == "suspect" else None

    @property
    def run(self) -> str:
        return self.record.id

    @property
    def thread(self) -> str:
        return self.record.thread

    @cached_property
    def fence(self) -> Fence:
        return Fence(self.run, self.record.epoch)

    @property
    def parked(self) -> Parked:
        waits, scopes, children = self.pauses
        return Parked(waits, scopes | dict.fromkeys(children, ""))

    async def succeed(self, output: Any, drift_sample: str) -> None:
        payloads = self.tenant.payloads
        # A parent keeps its child's output, and may outlive the child's thread.
        if self.record.parent:
            packed = payloads.pack(output)
        else:
            packed = await payloads.put(self.thread, output, self.fence)
        await _finish(self.tenant, self.fence, "succeeded", packed, drift_sample)

    async def fail(self, error: str, drift_sample: str) -> None:
        packed = self.tenant.payloads.pack(error)
        await _finish(self.tenant, self.fence, "failed", packed, drift_sample)

    async def forget_discards(self) -> None:
        key = self.tenant.keys.key("thread", self.thread, "discards")
        await self.tenant.execute("SREM", key, *self.discards)


@script
async def _take(
    tenant: Tenant,
    line: str | None,
    run_id: str | None,
    holder: str,
    worker: str,
    channel: str,
    lease: Duration,
    crash_limit: int,
) -> tuple[Json[RunRecord], bytes, list[bytes], Hash[bytes], list[str], bool, _Pauses]: ...


@script
async def _finish(
    tenant: Tenant, fence: Fence, status: Status, result: bytes, drift_sample: str
) -> None: ...


@script
async def hand_back(
    tenant: Tenant, fence: Fence, refused_answers: Iterable[str] = ()
) -> str | None:
    """Put the run back in the queue, without the answers that a step turned down.

    A run that has nothing left to undo ends instead, and this gives its status.
    """


async def retrying(write: Callable[[], Awaitable[None]], what: str, seconds: float) -> None:
    """Make a write again that Redis refused. `Database` itself waits only for an outage to end.

    Raises `UnavailableError`, with Redis's own reason, once it has been refused that long.
    """
    give_up, pause = time.monotonic() + seconds, _FIRST_PAUSE_SECONDS
    while True:
        try:
            return await write()
        except (RedisError, UnavailableError) as error:
            if time.monotonic() >= give_up:
                raise UnavailableError(
                    f"The run's {what} could not be stored, through no fault of its steps "
                    f"({describe(error)}).",
                    "Check Redis with `stepwell doctor`, then retry the run.",
                ) from None
            if pause == _FIRST_PAUSE_SECONDS:
                log.warning(f"storing the run's {what} failed", error=describe(error))
        await asyncio.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
