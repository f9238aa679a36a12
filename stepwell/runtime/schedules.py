"""Cron schedules. Each firing has a run id of its own, so it submits once however many try."""

import math
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

import structlog

from stepwell.core.database import Database
from stepwell.core.errors import ConflictError, InvalidInputError, NotFoundError
from stepwell.core.keys import Keyspace, decode, encode
from stepwell.runtime import presets
from stepwell.runtime.arguments import checked_name
from stepwell.runtime.backend import Tenant
from stepwell.runtime.records import Record, moment
from stepwell.runtime.scripts import join_record, script, split_record
from stepwell.runtime.submission import Submission, submit
from stepwell.runtime.timetables import Timetable
from stepwell.skills.names import canonical

log = structlog.get_logger()

_FORMAT = 1
_A_PAGE = 100


class Schedule(Record):
    id: str
    cron: str
    timezone: str
    skill: str
    input: Any
    user: str | None
    thread: str | None
    next_at: datetime | None
    """None while it is disabled, and once it has ended."""
    last_run: str | None = None
    last_error: str | None = None
    """Why the last firing submitted no run."""


@dataclass(frozen=True)
class Definition:
    """All that is stored of a schedule."""

    id: str
    submission: Submission
    timetable: Timetable
    created: int
    updated: int
    due: int | None
    seen: bytes = b""
    """Lets a write tell whether the schedule has changed since this was read."""
    last_run: str | None = None
    last_error: str | None = None

    def as_schedule(self) -> Schedule:
        return Schedule(
            id=self.id,
            cron=self.timetable.cron,
            timezone=self.timetable.timezone,
            skill=canonical(self.submission.skill),
            input=self.submission.request["input"],
            user=self.submission.user,
            thread=self.submission.thread,
            next_at=self.due and moment(self.due),
            last_run=self.last_run,
            last_error=self.last_error,
        )


class _Row(NamedTuple):
    id: bytes
    record: bytes
    due: bytes
    seen: bytes

    @property
    def header(self) -> dict[str, Any]:
        header = split_record(self.record)[0]
        if header["format"] != _FORMAT:
            raise ConflictError("A newer Stepwell stored a schedule. Upgrade this one.")
        return header


async def create(
    tenant: Tenant, schedule_id: str, submission: Submission, timetable: Timetable
) -> Definition:
    await tenant.backend.database.check(tenant.keys, for_new_work=True)
    now = await _now(tenant.backend.database)
    timetable.check(now)
    await (await _as_fired(tenant, submission)).resolve(tenant)
    await tenant.backend.fleet.add_tenant(tenant.name)
    name = checked_name(schedule_id, "schedule")
    definition = Definition(name, submission, timetable, now, now, timetable.next_after(now))
    await _store(tenant, definition)
    return definition


async def update(
    tenant: Tenant, old: Definition, submission: Submission, timetable: Timetable
) -> Definition | None:
    """None if the schedule has changed, or fired, since `old` was read."""
    now = await _now(tenant.backend.database)
    timetable.check(now)
    if submission != old.submission:
        await (await _as_fired(tenant, submission)).resolve(tenant)
    due = old.due if timetable == old.timetable else timetable.next_after(now)
    new = replace(old, submission=submission, timetable=timetable, updated=now, due=due)
    return new if await _store(tenant, new) else None


async def read(tenant: Tenant, schedule_id: str) -> Definition | None:
    name = encode(checked_name(schedule_id, "schedule"))
    async for row in _rows(tenant.backend.database, tenant.keys, [name]):
        return await _opened(tenant, row)
    return None


async def find(
    tenant: Tenant, owned: Callable[[str | None], bool] = lambda user: True
) -> list[Definition]:
    """Those whose user passes `owned`. The next to fire comes first."""
    database = tenant.backend.database
    ids = await database.execute("HKEYS", tenant.keys.key("schedules"))
    rows = _rows(database, tenant.keys, ids)
    found = [await _opened(tenant, row) async for row in rows if owned(row.header["user"])]
    return sorted(found, key=lambda definition: (definition.due or math.inf, definition.id))


async def delete(tenant: Tenant, schedule_id: str) -> bool:
    name = encode(checked_name(schedule_id, "schedule"))
    return await _write(tenant.backend.database, tenant.keys, name, None, b"", b"")


async def fire_due(tenant: Tenant, now: int) -> None:
    """Firings that were missed while no worker ran are made up for by one.

    A schedule that cannot be read stays due, and its error is raised once the others have fired.
    """
    failures = []
    async for row in _due(tenant.backend.database, tenant.keys, now):
        try:
            await _fire(tenant, await _opened(tenant, row), now)
        except Exception as error:  # noqa: BLE001 - raised below
            failures.append(error)
    if failures:
        raise failures[0]


async def _fire(tenant: Tenant, old: Definition, now: int) -> None:
    run_id = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{tenant.keys.key(old.id)}:{old.due}"))
    new = replace(old, due=old.timetable.next_after(now), last_run=run_id, last_error=None)
    stored = encode(old.id), old.seen.split()[0]
    try:
        fired = await _as_fired(tenant, old.submission)
        await submit(tenant, fired, run_id=run_id, schedule=stored)
    except (ConflictError, InvalidInputError, NotFoundError) as error:
        log.warning("schedule submitted no run", schedule=old.id, error=str(error))
        new = replace(new, last_run=None, last_error=str(error))
    await _store(tenant, new)


async def skip_missed(database: Database, keys: Keyspace) -> None:
    """After a restore: a firing that looks missed may have happened since the backup."""
    now = await _now(database)
    async for row in _due(database, keys, now):
        due = Timetable(**row.header["timetable"]).next_after(now)
        await _write(database, keys, row.id, due, row.record, row.seen)


async def _as_fired(tenant: Tenant, submission: Submission) -> Submission:
    """With what its preset holds now, as a run that is submitted by hand would get."""
    if submission.assistant is None:
        return submission
    preset = await presets.read(tenant, submission.assistant)
    # A deleted preset's id may have been taken by someone else.
    if preset is None or preset.user not in (None, submission.user):
        raise presets.no_such_preset(submission.assistant)
    request = submission.request
    merged = {
        "config": preset.config_under(request["config"]),
        "context": preset.context_under(request["context"]),
    }
    return replace(submission, skill=preset.skill, request=request | merged)


async def _due(database: Database, keys: Keyspace, now: int) -> AsyncIterator[_Row]:
    ids = await database.execute("ZRANGEBYSCORE", keys.key("schedules", "due"), "-inf", now)
    async for row in _rows(database, keys, ids):
        if row.due and int(row.due) <= now:
            yield row


async def _rows(
    database: Database, keys: Keyspace, ids: Sequence[str | bytes]
) -> AsyncIterator[_Row]:
    for at in range(0, len(ids), _A_PAGE):
        for row in await database.call(script("read_schedules"), keys, *ids[at : at + _A_PAGE]):
            yield _Row(*row)


async def _opened(tenant: Tenant, row: _Row) -> Definition:
    timetable = Timetable(**row.header["timetable"])
    body = await tenant.payloads.get("", split_record(row.record)[1])
    body["submission"] = Submission(**body["submission"])
    due = int(row.due) if row.due else None
    return Definition(decode(row.id.decode()), timetable=timetable, due=due, seen=row.seen, **body)


async def _store(tenant: Tenant, definition: Definition) -> bool:
    body = asdict(definition)
    name, due, seen = encode(body.pop("id")), body.pop("due"), body.pop("seen")
    user = definition.submission.user
    header = {"format": _FORMAT, "user": user, "timetable": body.pop("timetable")}
    record = join_record(header, tenant.payloads.pack(body))
    return await _write(tenant.backend.database, tenant.keys, name, due, record, seen)


async def _write(
    database: Database,
    keys: Keyspace,
    name: str | bytes,
    due: int | None,
    record: bytes,
    seen: bytes,
) -> bool:
    return bool(await database.call(script("write_schedule"), keys, name, due or "", record, seen))


async def _now(database: Database) -> int:
    seconds, microseconds = await database.execute("TIME")
    return int(seconds) * 1000 + int(microseconds) // 1000
