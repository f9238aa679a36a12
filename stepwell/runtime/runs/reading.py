"""Reading runs and their events."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple

from stepwell.core.arguments import checked_name
from stepwell.core.errors import InvalidInputError, NotFoundError
from stepwell.db.keys import decode, encode
from stepwell.db.scripts import Name, script
from stepwell.runtime.backend import Tenant
from stepwell.runtime.framing import split_record
from stepwell.runtime.records import Event, Question, Run, has_stopped, moment
from stepwell.runtime.runs.chunks import is_chunk
from stepwell.runtime.runs.record import RunRecord, Snapshot

_RUNS_A_PAGE = 100
_EVENTS_A_PAGE = 500


class Stored(NamedTuple):
    """A run as clients see it, and as Redis holds it."""

    run: Run
    record: RunRecord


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


async def read_request(tenant: Tenant, run: Run) -> dict[str, Any]:
    key = tenant.keys.key("run", run.id, "data")
    packed = await tenant.partition.read_key("HGET", key, ["request"])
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

    The first page is no larger than `needed`, where the caller expects to stop.
    """
    page = min(needed, _RUNS_A_PAGE)
    conditions = {name: encode(value) for name, value in wanted.items() if value}
    bound = "+inf"
    if before:
        bound = f"({(await read(tenant, before, with_output=False)).record.order}"
    while True:
        found, last = await _find_runs(tenant, conditions, bound, page, with_output)
        found.reverse()
        while found:
            yield await as_run(tenant, found.pop())
        if not last:
            return
        bound, page = f"({last}", _RUNS_A_PAGE


@script
async def _find_runs(
    tenant: Tenant, wanted: dict[str, str], before: str, page: int, with_output: bool
) -> tuple[list[Snapshot], str | None]:
    """One page, and the order of its last run if there may be more."""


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
    with tenant.backend.notifications.watching(*channels) as news:
        while True:
            if not (page := await _read_events(tenant, run_id, after, _EVENTS_A_PAGE)):
                raise no_such_run(tenant, run_id)
            thread, status, waiting_on, records = page
            for record in records:
                after += 1
                if not is_chunk(record):
                    yield await as_event(tenant, thread, after, record)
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
    record, waiting_on, output, error, questions = snapshot
    asked = sorted(map(split_record, questions), key=lambda q: (q[0]["asked"], q[0]["position"]))
    return Run(
        id=record.id,
        skill=record.skill,
        version=record.version,
        thread=record.thread,
        user=record.user,
        parent=record.parent,
        status=record.status,
        waiting_on=waiting_on,
        questions=await asyncio.gather(*(as_question(tenant, *record) for record in asked)),
        output=await tenant.payloads.get(record.thread, output) if output and with_output else None,
        error=await _error_text(tenant, error) if error else None,
        tokens=record.tokens,
        cost=record.cost,
        created_at=moment(record.created),
        updated_at=moment(record.updated),
    )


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
    )


async def as_event(tenant: Tenant, thread: str, position: int, record: bytes) -> Event:
    header, payload = split_record(record)
    kind, at, task = header.pop("type"), header.pop("at"), header.pop("task", None)
    step = decode(header.pop("step")) if "step" in header else None
    data = header | (await tenant.payloads.get(thread, payload) if payload else {})
    step = data.pop("step", step)
    return Event(id=position, type=kind, at=moment(at), step=step, task=task, data=data)
