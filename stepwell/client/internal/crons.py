"""Schedules as LangGraph's API has them: whole definitions, each with an owner and API keys."""

from collections.abc import Callable

from stepwell.core.process import budget
from stepwell.runtime.backend import Tenant
from stepwell.runtime.records import Owns
from stepwell.runtime.runs.submission import Submission
from stepwell.runtime.schedules import schedules
from stepwell.runtime.schedules.schedules import Definition, Timetable


class Crons:
    """A tenant's schedules. Only those whose user passes `owns` are within reach."""

    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant

    async def create(self, id: str, submission: Submission, timetable: Timetable) -> Definition:
        return await schedules.create(self._tenant, id, submission, timetable)

    async def ids(self, owns: Owns) -> list[str]:
        return await schedules.ids(self._tenant, owns)

    async def read(self, cron_id: str, owns: Owns) -> Definition | None:
        found = await schedules.read(self._tenant, cron_id)
        return found if found and owns(found.submission.user) else None

    async def update(
        self, old: Definition, submission: Submission, timetable: Timetable, *, keeps_keys: bool
    ) -> Definition | None:
        """None if it has changed since it was read. It then fires for the app's own API key.

        With `keeps_keys`, also for the keys that it had, apart from admins' and revoked ones.
        """
        kept = await schedules.keys_of(self._tenant, old) if keeps_keys else []
        digests = [key.digest for key in kept if key.role != "admin" and not key.revoked_at]
        keys = list(dict.fromkeys(filter(None, [*digests, self._tenant.api_key])))
        return await schedules.update(self._tenant, old, submission, timetable, keys)

    async def disable(self, old: Definition, timetable: Timetable) -> Definition | None:
        """Like `update`, for a timetable that only stops it, and so takes nothing over."""
        return await schedules.update(self._tenant, old, old.submission, timetable, old.api_keys)

    async def delete_where(self, owns: Owns, doomed: Callable[[Submission], bool]) -> None:
        async def delete_if_doomed(cron_id: str) -> None:
            if (cron := await self.read(cron_id, owns)) and doomed(cron.submission):
                await schedules.delete(self._tenant, cron_id)

        for cron_id in await self.ids(owns):
            async with budget.refunded():
                await delete_if_doomed(cron_id)
