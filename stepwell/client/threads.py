"""`app.threads`."""

import builtins
from contextlib import suppress

from stepwell.core.arguments import checked_count, optional_name
from stepwell.core.errors import NotFoundError
from stepwell.runtime.backend import Tenant
from stepwell.runtime.langgraph_api.thread_records import ThreadIndex
from stepwell.runtime.records import Checkpoint, Thread
from stepwell.runtime.runs import reading, threads


class Threads:
    """A tenant's threads: `app.threads`. An id that names no thread raises `NotFoundError`."""

    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant

    async def get(self, thread_id: str) -> Thread:
        """Read a thread as it is now."""
        return await threads.read(self._tenant, thread_id)

    async def list(
        self, *, user: str | None = None, limit: int = 100, before: str | None = None
    ) -> builtins.list[Thread]:
        """List threads, newest first. For the next page, pass the last one's id as `before`."""
        count, owner = checked_count(limit, "limit", least=1), optional_name(user, "user")
        found = []
        for thread_id in await threads.ids(self._tenant, owner, count, before):
            with suppress(NotFoundError):  # It expired just now.
                found.append(await self.get(thread_id))
        return found

    async def history(self, thread_id: str, *, limit: int = 100) -> builtins.list[Checkpoint]:
        """List a thread's state after each step, newest first.

        This imports the skill's code into your process, to read the state.
        """
        from stepwell.runtime.runs.history import checkpoints

        count = checked_count(limit, "limit", least=1)
        version = (await ThreadIndex(self._tenant).read(thread_id)).version
        async for newest in reading.find(
            self._tenant, {"thread": thread_id}, with_output=False, needed=1
        ):
            return await checkpoints(self._tenant, thread_id, newest.version, newest.id, count)
        return await checkpoints(self._tenant, thread_id, version, None, count) if version else []

    async def delete(self, thread_id: str) -> None:
        """Delete a thread with its state, files and runs, which are cancelled. Memories stay.

        It raises `ConflictError` if a run does not finish undoing its effects within a lease.
        """
        await self.get(thread_id)
        await threads.delete(self._tenant, thread_id)
