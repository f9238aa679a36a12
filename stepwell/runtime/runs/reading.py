"""Reading runs and their events."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, Json

from stepwell.core.arguments import checked_name
from stepwell.core.errors import InvalidInputError, NotFoundError
from stepwell.db.keys import decode, encode
from stepwell.db.scripts import Argument, Name, Verbatim, script
from stepwell.runtime.backend import PerTenant, Tenant
from stepwell.runtime.payloads import split_record
from stepwell.runtime.records import (
    Event,
    Feedback,
    Question,
    Run,
    SignalWait,
    Status,
    UndoState,
    has_stopped,
    moment,
)
from stepwell.runtime.runs.chunks import CHUNK, IN_TOKEN
from stepwell.runtime.runs.tokens import COUNT, times_in, tokens_in

LAST_ORDER = 2**53
"""Later than that of any run."""

_RUNS_A_PAGE = 100
_EVENTS_A_PAGE = 500
_ARCHIVED_AT_ONCE = 20

_EVENTS_A_CALL = 5000
"""Redis serves nobody else during a script, and this many take it a few milliseconds."""


class RunRecord(BaseModel):
    """A run's hash, with the fields that Python reads. Times are in milliseconds."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    id: str
    first_format: int | None = None
    """The older format that it had until a worker of this release took it."""
    order: int
    """Its place among the tenant's runs."""
    status: Status
    skill: Name
    version: str
    queue: str
    thread: Name
    user: Name | None = None
    assistant: Name | None = None
    parent: str | None = None
    depth: int = 0
    priority: int = 0
    side: str | None = None
    """Its side of a canary, as `runtime/lua/canary.lua` has it."""
    api_key: str | None = None
    fingerprint: str | None = None
    """The digest of its request, if that had an idempotency key."""
    traceparent: str | None = None
    upload: str | None = None
    """The namespace of the files that it was submitted with, until its thread has them."""
    created: int
    updated: int
    woken: int | None = None
    taken: int = 0
    epoch: int
    ticket: int
    """How often it has been ready for a worker."""
    crashes: int
    """How many workers it has lost since it last finished a step."""
    retries: int
    resumed: int | None = None
    """The number of the last segment that came with options of its own."""
    seconds: float
    tokens: int = 0
    cost: float = 0
    drift_sample: str | None = Field(None, alias="tally")
    undo: UndoState | None = None
    stalled: bool = False
    """Whether its undo has lost too many workers to be tried again unasked."""
    approvers: str = ""
    """The groups that it has ever asked, encoded, with commas between them."""
    assigned: int = 0
    """When it last asked any, in microseconds."""
    score: float | None = None
    scored: int = 0
    """When it got its score."""
    temporary: bool = False
    rolled_back: bool = False
    away: int | None = None
    """While its history is only in the archive, how many events that has."""
    archive: str = ""
    """The namespace of that history."""


class Snapshot(NamedTuple):
    """A run at one moment, from `snapshot` in `runtime/lua/run.lua`."""

    record: Json[RunRecord]
    waiting_on: str | None
    output: bytes | None
    error: bytes | None
    questions: list[bytes]
    waits: Sequence[bytes] = ()
    comment: bytes | None = None


class Stored(NamedTuple):
    """A run as clients see it, and as Redis holds it."""

    run: Run
    record: RunRecord


class Asker(NamedTuple):
    """A run that has questions of its own open."""

    run: Name
    asked: int
    """When it last asked, in microseconds."""
    questions: int


def no_such_run(tenant: Tenant, run_id: str) -> NotFoundError:
    return NotFoundError(
        f"Tenant {tenant.name!r} has no run {run_id!r}. It may have expired or been deleted; "
        "`stepwell runs list` shows the runs."
    )


async def read(tenant: Tenant, run_id: str, *, with_output: bool = True) -> Stored:
    if not (found := await _read_run(tenant, checked_name(run_id, "run id"))):
        raise no_such_run(tenant, run_id)
    return Stored(await as_run(tenant, found, with_output=with_output), found.record)


@script
async def _read_run(tenant: Tenant, run_id: Name) -> Snapshot | None: ...


@script
async def read_history(
    tenant: Tenant, command: str, run_id: Name, part: str, options: Iterable[Argument] = ()
) -> Any:
    """A command on one of the run's keys that the archive may have."""


async def read_request(tenant: Tenant, run: Run) -> dict[str, Any]:
    packed = await read_history(tenant, "HGET", run.id, "data", ["request"])
    if packed is None:
        raise no_such_run(tenant, run.id)
    return dict(await tenant.payloads.get(run.thread, packed))


async def find(
    tenant: Tenant,
    wanted: Mapping[str, str | None],
    before: str | None = None,
    *,
    with_output: bool = True,
    needed: int = _RUNS_A_PAGE,
) -> AsyncIterator[Run]:
    """The runs whose fields are as `wanted`, newest first, from the one before `before`.

    `id` need only be the start of one. The first page is no larger than `needed`, where the
    caller expects to stop.
    """
    page = min(needed, _RUNS_A_PAGE)
    conditions = {name: encode(value) for name, value in wanted.items() if value}
    bound = LAST_ORDER
    if before:
        bound = (await read(tenant, before, with_output=False)).record.order - 1
    while True:
        found, last = await _find_runs(tenant, conditions, bound, page, with_output)
        while some := found[:_ARCHIVED_AT_ONCE]:
            del found[:_ARCHIVED_AT_ONCE]
            for snapshot in await _completed(tenant, some, with_output=with_output):
                yield await _as_run(tenant, snapshot, with_output=with_output)
        if not last:
            return
        bound, page = int(last) - 1, _RUNS_A_PAGE


@script
async def _find_runs(
    tenant: Tenant, wanted: dict[str, str], newest: Verbatim[int], page: int, with_output: bool
) -> tuple[list[Snapshot], float | None]:
    """One page from the order `newest` down, and the order that it got to if there may be more."""


async def askers(
    tenant: Tenant, wanted: Mapping[str, str | None], before: int, most: int
) -> list[Asker]:
    """Those of a `skill` or a `user`, from the one that asked last. None stands for no user."""
    conditions = {name: encode(value) if value else "" for name, value in wanted.items()}
    return await _find_asking(tenant, conditions, str(before or LAST_ORDER), most)


@script
async def _find_asking(
    tenant: Tenant, wanted: dict[str, str], before: str, most: int
) -> list[Asker]: ...


async def wait(tenant: Tenant, run_id: str) -> Run:
    key = tenant.keys.key("run", checked_name(run_id, "run id"))
    with tenant.backend.notifications.watching(key) as news:
        while True:
            run = (await read(tenant, run_id)).run
            if has_stopped(run.status, run.waiting_on):
                return run
            await news()


async def events(tenant: Tenant, run_id: str, after: int, *, follow: bool) -> AsyncIterator[Event]:
    key = tenant.keys.key("run", checked_name(run_id, "run id"))
    channels = [key, f"{key}:events"] if follow else []
    position = after
    with tenant.backend.notifications.watching(*channels) as news:
        while True:
            if not (page := await _read_events(tenant, run_id, position, _EVENTS_A_PAGE)):
                raise no_such_run(tenant, run_id)
            thread, status, waiting_on, records = page
            for record in records:
                position += 1
                for event in await _events_in(tenant, thread, position, record) if record else ():
                    if event.id > after:
                        yield event
            if len(records) < _EVENTS_A_PAGE:
                if not follow or has_stopped(status, waiting_on):
                    return
                await news()


@script
async def _read_events(
    tenant: Tenant, run_id: Name, after: int, count: int
) -> tuple[Name, str, str | None, list[bytes]] | None:
    """The run's thread, its status, what it waits on, and its next events."""


async def as_run(tenant: Tenant, snapshot: Snapshot, *, with_output: bool = True) -> Run:
    for completed in await _completed(tenant, [snapshot], with_output=with_output):
        return await _as_run(tenant, completed, with_output=with_output)
    raise no_such_run(tenant, snapshot.record.id)


async def _completed(
    tenant: Tenant, snapshots: list[Snapshot], *, with_output: bool
) -> list[Snapshot]:
    """With what the archive has of them, and without those that have been deleted since."""

    def lacks_data(run: RunRecord) -> bool:
        has_data = run.status == "failed" or (with_output and run.status == "succeeded")
        return run.away is not None and (has_data or run.score is not None)

    async def complete(snapshot: Snapshot) -> Snapshot | None:
        if not lacks_data(run := snapshot.record):
            return snapshot
        if (
            data := await tenant.backend.restorer.read_data(tenant.keys, run.id, run.archive)
        ) is None:
            return None
        return snapshot._replace(
            output=data.get(b"output"), error=data.get(b"error"), comment=data.get(b"comment")
        )

    if not any(lacks_data(snapshot.record) for snapshot in snapshots):
        return snapshots
    return list(filter(None, await asyncio.gather(*map(complete, snapshots))))


async def _as_run(tenant: Tenant, snapshot: Snapshot, *, with_output: bool) -> Run:
    record, waiting_on, output, error, questions, waits, comment = snapshot
    asked = sorted(map(split_record, questions), key=lambda q: (q[0]["asked"], q[0]["position"]))
    return Run(
        id=record.id,
        skill=record.skill,
        version=record.version,
        thread=record.thread,
        user=record.user,
        parent=record.parent,
        priority=record.priority,
        status=record.status,
        waiting_on=waiting_on,
        questions=await asyncio.gather(*(as_question(tenant, *record) for record in asked)),
        signals=await _signal_waits(tenant, waits),
        output=await tenant.payloads.get(record.thread, output) if output and with_output else None,
        error=await _error_text(tenant, error) if error else None,
        undo=record.undo,
        feedback=await _feedback(tenant, record, comment),
        tokens=record.tokens,
        cost=record.cost,
        created_at=moment(record.created),
        updated_at=moment(record.updated),
    )


async def _feedback(tenant: Tenant, record: RunRecord, comment: bytes | None) -> Feedback | None:
    if record.score is None:
        return None
    text = await tenant.payloads.get("", comment) if comment else None
    return Feedback(score=record.score, comment=text, at=moment(record.scored))


async def _error_text(tenant: Tenant, packed: bytes) -> str:
    try:
        return str(await tenant.payloads.get("", packed))
    except InvalidInputError as error:  # A worker with the wrong key fails its run with that key.
        return str(error)


async def as_question(tenant: Tenant, header: dict[str, Any], payload: bytes) -> Question:
    asked = await tenant.payloads.get("", payload)
    return Question(
        id=header["id"],
        kind=header["kind"],
        value=asked["value"],
        run=header["run"],
        step=asked["step"],
        answer_schema=asked["answer_schema"],
        asked_at=moment(header["asked"]),
        deadline=moment(header["deadline"]) if "deadline" in header else None,
        approvers=asked.get("approvers", []),
    )


async def _signal_waits(tenant: Tenant, records: Iterable[bytes]) -> list[SignalWait]:
    return [
        SignalWait(
            **await tenant.payloads.get("", payload),
            since=moment(wait["since"]),
            deadline=moment(wait["deadline"]) if "deadline" in wait else None,
        )
        for wait, payload in sorted(map(split_record, records), key=lambda it: int(it[0]["order"]))
    ]


async def _events_in(tenant: Tenant, thread: str, position: int, record: bytes) -> list[Event]:
    """Chunks repeat what the other events say, so only LangGraph's API shows them."""
    header, payload = split_record(record)
    if header["type"].startswith(CHUNK):
        return []
    data = await tenant.payloads.get(thread, payload) if payload else {}
    if header["type"] != "token" or COUNT not in header:
        return [_as_event(position, header, data)]
    common = {name: header[name] for name in ("type", "step", "task")}
    tokens = zip(times_in(header, data), tokens_in(data), strict=True)
    return [
        _as_event(id, common | {"at": at}, token)
        for id, (at, token) in enumerate(tokens, position - header[COUNT] + 1)
    ]


def _as_event(position: int, header: dict[str, Any], stored: dict[str, Any]) -> Event:
    kind, at, task = header.pop("type"), header.pop("at"), header.pop("task", None)
    step = decode(header.pop("step")) if "step" in header else None
    data = header | stored
    step = data.pop("step", step)
    if kind == "token":
        data.pop(IN_TOKEN, None)
    return Event(id=position, type=kind, at=moment(at), step=step, task=task, data=data)


class Header(NamedTuple):
    """An event, without what it holds of users' content."""

    id: int
    type: str
    step: str
    task: str | None
    fields: dict[str, Any]
    """What scripts wrote, and for a step's start its `version` and `checkpoint`."""


class Skimmer(PerTenant):
    """Reads a long log in two passes: the headers of all events, then the data of a few."""

    async def headers(self, run: Run, *types: str, last: int | None = None) -> list[Header]:
        """Those of these types, in the whole log or among its `last` events."""
        found = []
        after: int | None = -last if last else 0
        while after is not None:
            if not (page := await _skim_events(self._tenant, run.id, after, _EVENTS_A_CALL, types)):
                raise no_such_run(self._tenant, run.id)
            after, kept = page
            for id, record in kept:
                fields, start = split_record(record)
                if start:
                    fields |= await self._tenant.payloads.get(run.thread, start)
                step = decode(fields.get("step", ""))
                found.append(Header(id, fields["type"], step, fields.get("task"), fields))
        return found

    async def events(self, run: Run, ids: Sequence[int]) -> list[Event]:
        events: list[Event] = []
        for at in range(0, len(ids), _EVENTS_A_CALL):
            some = ids[at : at + _EVENTS_A_CALL]
            if (found := await _pick_events(self._tenant, run.id, some)) is None:
                raise no_such_run(self._tenant, run.id)
            records = zip(some, found, strict=True)
            reads = (_events_in(self._tenant, run.thread, id, record) for id, record in records)
            events += chain.from_iterable(await asyncio.gather(*reads))
        return events


@script
async def _skim_events(
    tenant: Tenant, run_id: Name, after: int, count: int, types: Iterable[str]
) -> tuple[int | None, list[tuple[int, bytes]]] | None:
    """The next page's `after`, and each event with its id. A negative one counts from the end."""


@script
async def _pick_events(tenant: Tenant, run_id: Name, ids: Iterable[int]) -> list[bytes] | None: ...
