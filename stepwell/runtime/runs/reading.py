"""Reading runs and their events."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple

from stepwell.core.errors import InvalidInputError, NotFoundError
from stepwell.db.keys import decode, encode
from stepwell.runtime.arguments import checked_name
from stepwell.runtime.backend import Tenant
from stepwell.runtime.records import Event, Question, Run, has_stopped, moment
from stepwell.runtime.runs.chunks import is_chunk
from stepwell.runtime.scripts import split_record

_RUNS_A_PAGE = 100
_EVENTS_A_PAGE = 500


class Stored(NamedTuple):
    run: Run
    fields: dict[str, str]
    """The run's hash in Redis."""


def run_key(run_id: str) -> str:
    return encode(checked_name(run_id, "run id"))


def no_such_run(tenant: Tenant, run_id: str) -> NotFoundError:
    return NotFoundError(
        f"Tenant {tenant.name!r} has no run {run_id!r}. It may have expired or been deleted; "
        "`stepwell runs list` shows the runs."
    )


async def read(tenant: Tenant, run_id: str, *, with_output: bool = True) -> Stored:
    _, found = await tenant.call("read_runs", run_key(run_id))
    if not found:
        raise no_such_run(tenant, run_id)
    return Stored(await as_run(tenant, found[0], with_output=with_output), json.loads(found[0][0]))


async def read_request(tenant: Tenant, run: Run) -> dict[str, Any]:
    key = tenant.keys.key("run", run.id, "data")
    packed = await tenant.read("HGET", key, "request")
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
    conditions = json.dumps({name: encode(value) for name, value in wanted.items() if value})
    bound = "+inf"
    if before:
        bound = f"({(await read(tenant, before, with_output=False)).fields['order']}"
    while True:
        _, (found, last) = await tenant.call("find_runs", conditions, bound, page, int(with_output))
        found.reverse()
        while found:
            yield await as_run(tenant, found.pop())
        if not last:
            return
        bound, page = f"({last.decode()}", _RUNS_A_PAGE


async def wait(tenant: Tenant, run_id: str) -> Run:
    with tenant.backend.notifications.watching(f"{tenant.keys.base}run:{run_key(run_id)}") as news:
        while True:
            run = (await read(tenant, run_id)).run
            if has_stopped(run.status, run.waiting_on):
                return run
            await news()


async def events(tenant: Tenant, run_id: str, after: int, *, follow: bool) -> AsyncIterator[Event]:
    key = run_key(run_id)
    channels = [f"{tenant.keys.base}run:{key}{part}" for part in ("", ":events") if follow]
    with tenant.backend.notifications.watching(*channels) as news:
        while True:
            outcome, detail = await tenant.call("read_events", key, after, _EVENTS_A_PAGE)
            if outcome == "missing":
                raise no_such_run(tenant, run_id)
            thread, status, waiting_on, records = detail
            for record in records:
                after += 1
                if not is_chunk(record):
                    yield await as_event(tenant, decode(thread.decode()), after, record)
            if len(records) < _EVENTS_A_PAGE:
                if not follow or has_stopped(status.decode(), waiting_on and waiting_on.decode()):
                    return
                await news()


async def as_run(tenant: Tenant, snapshot: list[Any], *, with_output: bool = True) -> Run:
    """From what `snapshot` in `lua/lib/run.lua` gives."""
    text, waiting_on, output, error, questions = snapshot
    fields = json.loads(text)
    thread = decode(fields["thread"])
    asked = sorted(map(split_record, questions), key=lambda q: (q[0]["asked"], q[0]["position"]))
    return Run(
        id=fields["id"],
        skill=decode(fields["skill"]),
        version=fields["version"],
        thread=thread,
        user=decode(fields["user"]) if "user" in fields else None,
        parent=fields.get("parent"),
        status=fields["status"],
        waiting_on=waiting_on and waiting_on.decode(),
        questions=await asyncio.gather(*(as_question(tenant, *record) for record in asked)),
        output=await tenant.payloads.get(thread, output) if output and with_output else None,
        error=await _error_text(tenant, error) if error else None,
        tokens=int(fields.get("tokens", 0)),
        cost=float(fields.get("cost", 0)),
        created_at=moment(fields["created"]),
        updated_at=moment(fields["updated"]),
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
