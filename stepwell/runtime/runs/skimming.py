"""Reading a long log in two passes: the headers of all events, then the data of a few."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from stepwell.db.keys import decode
from stepwell.db.scripts import Name, script
from stepwell.runtime.backend import Tenant
from stepwell.runtime.framing import split_record
from stepwell.runtime.records import Event, Run
from stepwell.runtime.runs import reading

_EVENTS_A_CALL = 5000
"""Redis serves nobody else during a script, and this many take it a few milliseconds."""


class Header(NamedTuple):
    """An event, without what it holds of users' content."""

    id: int
    type: str
    step: str
    task: str | None
    fields: dict[str, Any]
    """What scripts wrote, and for a step's start its `version` and `checkpoint`."""


class Skimmer:
    """Reads parts of the logs of a tenant's runs."""

    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant

    async def headers(self, run: Run, *types: str, last: int | None = None) -> list[Header]:
        """Those of these types, in the whole log or among its `last` events."""
        found = []
        after: int | None = -last if last else 0
        while after is not None:
            if not (page := await _skim_events(self._tenant, run.id, after, _EVENTS_A_CALL, types)):
                raise reading.no_such_run(self._tenant, run.id)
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
                raise reading.no_such_run(self._tenant, run.id)
            records = zip(some, found, strict=True)
            events += await asyncio.gather(
                *(reading.as_event(self._tenant, run.thread, id, record) for id, record in records)
            )
        return events


@script
async def _skim_events(
    tenant: Tenant, run_id: Name, after: int, count: int, types: Iterable[str]
) -> tuple[int | None, list[tuple[int, bytes]]] | None:
    """The next page's `after`, and each event with its id. A negative one counts from the end."""


@script
async def _pick_events(tenant: Tenant, run_id: Name, ids: Iterable[int]) -> list[bytes] | None: ...
