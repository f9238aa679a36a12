"""Cron schedules. Each firing has a run id of its own, so it submits once however many try."""

import dataclasses
import uuid
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import structlog
from cronsim import CronSim, CronSimError

from stepwell.core.database import Database
from stepwell.core.errors import ConflictError, InvalidInputError, NotFoundError
from stepwell.core.keys import Keyspace, decode, encode
from stepwell.runtime.arguments import checked_name
from stepwell.runtime.backend import Tenant
from stepwell.runtime.records import Record, moment
from stepwell.runtime.scripts import join_record, script, split_record
from stepwell.runtime.submission import Submission, submit

log = structlog.get_logger()

_FORMAT = 1


class Schedule(Record):
    id: str
    cron: str
    timezone: str
    skill: str
    input: Any
    user: str | None
    thread: str | None
    next_at: datetime
    last_run: str | None = None
    last_error: str | None = None
    """Why the last firing submitted no run."""


async def create(
    tenant: Tenant, schedule_id: str, submission: Submission, cron: str, timezone: str
) -> Schedule:
    database = tenant.backend.database
    header = {"format": _FORMAT, "cron": checked_name(cron, "cron"), "timezone": timezone}
    next_time = _next_time(header, await _now(database))
    if next_time is None:
        raise InvalidInputError(f"The cron expression {cron!r} never fires. Correct its days.")
    await submission.resolve(tenant)
    await tenant.backend.fleet.add_tenant(tenant.name)
    body = {"submission": dataclasses.asdict(submission)}
    record = join_record(header, tenant.payloads.pack(body))
    await _write(database, tenant.keys, checked_name(schedule_id, "schedule"), next_time, record)
    return _as_schedule(schedule_id, header, body, next_time)


async def find(tenant: Tenant) -> AsyncIterator[Schedule]:
    """The next to fire comes first."""
    async for schedule_id, due, header, payload in _stored(tenant.backend.database, tenant.keys):
        yield _as_schedule(schedule_id, header, await tenant.payloads.get("", payload), due)


async def delete(tenant: Tenant, schedule_id: str) -> bool:
    name = checked_name(schedule_id, "schedule")
    return await _write(tenant.backend.database, tenant.keys, name, None)


async def fire_due(tenant: Tenant, now: int) -> None:
    """Firings that were missed while no worker ran are made up for by one."""
    database = tenant.backend.database
    async for schedule_id, due, header, payload in _stored(database, tenant.keys, now):
        body = {"submission": (await tenant.payloads.get("", payload))["submission"]}
        run_id = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{tenant.keys.key(schedule_id)}:{due}"))
        try:
            await submit(tenant, Submission(**body["submission"]), run_id=run_id)
            body["last_run"] = run_id
        except (ConflictError, InvalidInputError, NotFoundError) as error:
            log.warning("schedule submitted no run", schedule=schedule_id, error=str(error))
            body["last_error"] = str(error)
        record = join_record(header, tenant.payloads.pack(body))
        await _write(database, tenant.keys, schedule_id, _next_time(header, now), record, due)


async def skip_missed(database: Database, keys: Keyspace) -> None:
    """After a restore: a firing that looks missed may have happened since the backup."""
    now = await _now(database)
    async for schedule_id, due, header, _ in _stored(database, keys, now):
        await _write(database, keys, schedule_id, _next_time(header, now), fired=due)


async def _stored(
    database: Database, keys: Keyspace, until: int | str = "+inf"
) -> AsyncIterator[tuple[str, int, dict[str, Any], bytes]]:
    index = keys.key("schedules", "due")
    found = await database.execute("ZRANGEBYSCORE", index, "-inf", until, "WITHSCORES")
    for name, due in zip(found[::2], found[1::2], strict=True):
        if record := await database.execute("HGET", keys.key("schedules"), name):
            header, payload = split_record(record)
            if header["format"] != _FORMAT:
                raise ConflictError("A newer Stepwell stored a schedule. Upgrade this one.")
            yield decode(name.decode()), int(due), header, payload


async def _write(
    database: Database,
    keys: Keyspace,
    schedule_id: str,
    next_time: int | None,
    record: bytes = b"",
    fired: int | str = "",
) -> bool:
    arguments = (encode(schedule_id), next_time or "", record, fired)
    return bool(await database.call(script("write_schedule"), keys, *arguments))


async def _now(database: Database) -> int:
    seconds, microseconds = await database.execute("TIME")
    return int(seconds) * 1000 + int(microseconds) // 1000


def _next_time(header: dict[str, Any], after: int) -> int | None:
    cron, timezone = header["cron"], header["timezone"]
    try:
        zone = ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        raise InvalidInputError(
            f"There is no time zone {timezone!r:.80}. Give an IANA name, such as 'Europe/Berlin'."
        ) from None
    try:
        times = CronSim(cron, moment(after).astimezone(zone))
    except CronSimError as error:
        raise InvalidInputError(
            f"{cron!r} is not a cron expression: {str(error).lower()}. Give minute, hour, day of "
            "the month, month and day of the week, as in '0 9 * * mon-fri'."
        ) from None
    # In the hour that repeats in autumn, the next match on the clock can lie in the past.
    return next((at for time in times if (at := int(time.timestamp() * 1000)) > after), None)


def _as_schedule(
    schedule_id: str, header: dict[str, Any], body: dict[str, Any], next_time: int
) -> Schedule:
    submission = Submission(**body["submission"])
    return Schedule(
        id=schedule_id,
        cron=header["cron"],
        timezone=header["timezone"],
        skill=submission.skill,
        input=submission.request["input"],
        user=submission.user,
        thread=submission.thread,
        next_at=moment(next_time),
        last_run=body.get("last_run"),
        last_error=body.get("last_error"),
    )
