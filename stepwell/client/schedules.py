"""`app.schedules`."""

import builtins
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

from stepwell.core.errors import NotFoundError
from stepwell.runtime.backend import Tenant
from stepwell.runtime.records import IfBusy
from stepwell.runtime.runs.submission import Submission
from stepwell.runtime.schedules import schedules
from stepwell.runtime.schedules.schedules import Schedule
from stepwell.runtime.schedules.timetables import Timetable


class Schedules:
    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant

    async def create(
        self,
        skill: str,
        input: Any = None,
        *,
        cron: str,
        timezone: str = "UTC",
        id: str | None = None,
        user: str | None = None,
        thread: str | None = None,
        groups: Iterable[str] | None = None,
        context: Any = None,
        config: Mapping[str, Any] | None = None,
        if_busy: IfBusy = "enqueue",
        webhook: str | None = None,
    ) -> Schedule:
        """Submit a run of the live version at each firing. It replaces a schedule with this id."""
        submission = Submission.of(
            skill,
            input,
            user=user,
            thread=thread,
            groups=groups,
            context=context,
            config=config,
            if_busy=if_busy,
            webhook=webhook,
        )
        name = str(uuid.uuid4()) if id is None else id
        created = await schedules.create(self._tenant, name, submission, Timetable(cron, timezone))
        return created.as_schedule()

    async def list(self) -> builtins.list[Schedule]:
        """The next to fire comes first."""
        return [definition.as_schedule() for definition in await schedules.find(self._tenant)]

    async def delete(self, schedule_id: str) -> None:
        """The runs that it has submitted go on."""
        if not await schedules.delete(self._tenant, schedule_id):
            raise NotFoundError(
                f"There is no schedule {schedule_id!r}.", "`stepwell schedules list` shows them."
            )
