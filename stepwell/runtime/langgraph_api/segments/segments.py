"""A run's segments, each from a submit or a resume to the next stop. LangGraph calls them runs."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Json

from stepwell.core.arguments import checked_name
from stepwell.core.errors import NotFoundError
from stepwell.core.process import budget
from stepwell.db.scripts import Hash, Name, Verbatim, script
from stepwell.runtime.backend import PerTenant, Tenant
from stepwell.runtime.payloads import split_record
from stepwell.runtime.records import ENDED, has_stopped
from stepwell.runtime.runs.reading import LAST_ORDER, RunRecord, read_history
from stepwell.runtime.runs.submission import default_id

SegmentStatus = Literal["pending", "running", "success", "error", "interrupted"]

IDLE_RECHECK_SECONDS = 30
"""Readers are told of every change. This is for a connection to Redis that died without a word."""

_RUNS_A_PAGE = 100
_KEPT_BY_A_RESUME = ("input", "groups", "origin", "checkpoint")


@dataclass(frozen=True)
class Segment:
    id: str
    number: int
    """Its place in its run, from 0."""
    is_last: bool
    start: int
    """How many of the run's events came before it."""
    end: int | None
    status: SegmentStatus
    began: int
    updated: int
    closed: int
    """When its questions were last open, if it has stopped. All three are in milliseconds."""
    given_at: int
    """The number of the segment whose options it has: its own, if a client gave it any."""
    fingerprint: str | None
    record: RunRecord

    @property
    def run(self) -> str:
        return self.record.id

    @property
    def thread(self) -> str:
        return self.record.thread

    @property
    def assistant_id(self) -> str:
        return self.record.assistant or default_id(self.record.skill)

    @property
    def order(self) -> int:
        """Its run's place among the tenant's."""
        return self.record.order

    @property
    def is_active(self) -> bool:
        return self.status in ("pending", "running")

    @property
    def run_has_ended(self) -> bool:
        return self.record.status in ENDED

    @property
    def run_was_cancelled(self) -> bool:
        return self.record.status == "cancelled"

    @property
    def is_deleted(self) -> bool:
        return hasattr(self.record, f"deleted_{self.number}") or self.record.rolled_back


def no_such_segment(thread: str, segment_id: str) -> NotFoundError:
    return NotFoundError(
        f"Thread {thread!r} has no run {segment_id!r}. It may have expired or been deleted."
    )


class Segments(PerTenant):
    """Reads the segments of a tenant's runs."""

    async def of_runs(self, thread: str, *ids: str) -> list[list[Segment]]:
        """All the segments, in order, of each run that these ids of runs or segments name."""
        names = [checked_name(each, "run id") for each in ids]
        return [_as_segments(*each) for each in await _read_segments(self._tenant, thread, names)]

    async def find(self, thread: str, segment_id: str) -> Segment | None:
        runs = await self.of_runs(thread, segment_id)
        return next((each for run in runs for each in run if each.id == segment_id), None)

    async def read(self, thread: str, segment_id: str) -> Segment:
        if segment := await self.find(thread, segment_id):
            return segment
        raise no_such_segment(thread, segment_id)

    async def current(self, thread: str) -> Segment | None:
        """The last segment of the run whose turn it is, or else of the last that had one."""
        return next((run[-1] for run in await self.of_runs(thread)), None)

    async def newest_first(self, thread: str) -> AsyncIterator[Segment]:
        order = LAST_ORDER
        while page := await _list_runs(self._tenant, thread, order, -1, _RUNS_A_PAGE):
            async with budget.refunded():
                for run in await self.of_runs(thread, *page):
                    for segment in reversed(run):
                        yield segment
            order = int(min(page.values())) - 1

    async def follow(self, thread: str, order: int, number: int) -> AsyncGenerator[Segment, None]:
        """Each segment from that one on, as it begins, for as long as the thread exists."""
        execute = self._tenant.execute
        key = self._tenant.keys.key("thread", thread)
        with self._tenant.backend.notifications.watching(key, recheck=IDLE_RECHECK_SECONDS) as news:
            while await execute("EXISTS", key):
                ids = await _list_runs(self._tenant, thread, order, LAST_ORDER, 2)
                runs = await self.of_runs(thread, *ids) if ids else []
                if runs and runs[0][0].order > order:
                    order, number = runs[0][0].order, 0
                if runs and number < len(runs[0]):
                    number += 1
                    if not runs[0][number - 1].is_deleted:
                        yield runs[0][number - 1]
                # A run that waits keeps its turn, and a failed one may yet be retried.
                elif len(runs) == 2 and runs[0][0].run_has_ended:
                    order, number = runs[1][0].order, 0
                else:
                    await news()

    async def read_request(self, segment: Segment) -> dict[str, Any]:
        """What the submit or the resume that it goes by was sent with."""
        if segment.given_at:
            return await self._resume_options(segment.run, segment.given_at)
        packed = await read_history(self._tenant, "HGET", segment.run, "data", ["request"])
        if packed is None:
            raise no_such_segment(segment.thread, segment.id)
        return dict(await self._tenant.payloads.get(segment.thread, packed))

    async def in_force(self, record: RunRecord, first: dict[str, Any]) -> dict[str, Any]:
        """A run's request, as its latest resume has changed it."""
        request = first | {"segment": record.id, "goes_on": "command" in first}
        if record.resumed is None:
            return request
        latest = await self._resume_options(record.id, record.resumed)
        kept = {key: request[key] for key in (*_KEPT_BY_A_RESUME, "goes_on") if key in request}
        before, after = first["config"] or {}, latest["config"]
        merged = {"configurable": before.get("configurable", {}) | after["configurable"]}
        context = first["context"] if latest["context"] is None else latest["context"]
        kept["auth_user"] = latest.get("auth_user") or first.get("auth_user")
        return latest | kept | {"config": before | after | merged, "context": context}

    async def _resume_options(self, run: str, number: int) -> dict[str, Any]:
        key = self._tenant.keys.key("run", run, "stretches")
        record = await self._tenant.partition.read_key("LINDEX", key, [number - 1])
        if record is None:
            raise NotFoundError(f"Run {run} was deleted or has expired.")
        header, packed = split_record(record)
        return dict(await self._tenant.payloads.get("", packed)) | {"segment": header["id"]}


def _as_segments(record: RunRecord, waiting_on: str | None, later: list[bytes]) -> list[Segment]:
    first = {"id": record.id, "start": 0, "at": record.created}
    headers: list[Any] = [first, *map(json.loads, later)]
    segments, given_at = [], 0
    for number, (header, following) in enumerate(zip(headers, [*headers[1:], None], strict=True)):
        given_at = number if "fingerprint" in header else given_at
        began = int(header["at"])
        if following:
            status: SegmentStatus = "error" if following["after"] == "failed" else "interrupted"
            end, updated, closed = following["start"], following["stopped"], following["at"]
        else:
            status = _present_status(record, waiting_on, began)
            end, updated, closed = None, record.updated, record.updated
        segments.append(
            Segment(
                id=header["id"],
                number=number,
                is_last=following is None,
                start=header["start"],
                end=end,
                status=status,
                began=began,
                updated=max(began, int(updated)),
                closed=int(closed),
                given_at=given_at,
                fingerprint=header.get("fingerprint"),
                record=record,
            )
        )
    return segments


def _present_status(record: RunRecord, waiting_on: str | None, began: int) -> SegmentStatus:
    match record.status:
        case "succeeded":
            return "success"
        case "failed":
            return "error"
        case status if has_stopped(status, waiting_on):
            return "interrupted"
        case "queued" if record.taken < began:
            return "pending"
    return "running"


@script
async def _list_runs(
    tenant: Tenant, thread: Name, first: Verbatim[int], last: Verbatim[int], most: int
) -> Hash[float]:
    """By id, the orders of the thread's runs from `first` to `last`, which may be the lesser."""


@script
async def _read_segments(
    tenant: Tenant, thread: Name, ids: Iterable[Name]
) -> list[tuple[Json[RunRecord], str | None, list[bytes]]]:
    """Without ids, it reads the run whose turn it is, or else the last that had one."""
