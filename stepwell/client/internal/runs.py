"""`app.runs`, as the CLI and the server have it."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from stepwell.client.runs import Runs
from stepwell.db.keys import decode
from stepwell.runtime.records import Owns, Run
from stepwell.runtime.runs import reading

Notify = Callable[[], object]


class InternalRuns(Runs):
    """Adds reads that leave out a run's output, which may be megabytes, and news of changes."""

    async def summary(self, run_id: str, owns: Owns = lambda user: True) -> Run:
        """A run without its output. Someone else's is refused as if it did not exist."""
        run = (await reading.read(self._tenant, run_id, with_output=False)).run
        if not owns(run.user):
            raise reading.no_such_run(self._tenant, run_id)
        return run

    def summaries(
        self, wanted: Mapping[str, str | None], before: str | None, expected: int
    ) -> AsyncIterator[Run]:
        """All whose fields are as `wanted`, newest first. The first `expected` take one read."""
        return reading.find(self._tenant, wanted, before, with_output=False, needed=expected)

    async def request(self, run: Run) -> dict[str, Any]:
        """What it was submitted with."""
        return await reading.read_request(self._tenant, run)

    async def queue(self, run_id: str) -> str:
        return (await reading.read(self._tenant, run_id, with_output=False)).record.queue

    async def unserved_queue(self, run_id: str) -> str | None:
        """Its queue, if no worker serves that."""
        queue = await self.queue(run_id)
        return None if await self._tenant.backend.fleet.serves(queue) else queue

    @contextmanager
    def listening(self, run_id: str, notify: Notify) -> Iterator[None]:
        """Call `notify` whenever the run or its log may have changed."""
        listen = self._tenant.backend.notifications.listening
        key = self._tenant.keys.key("run", run_id)
        with listen(key, lambda _: notify()), listen(f"{key}:events", lambda _: notify()):
            yield

    def listening_for_questions(self, owns: Owns, notify: Notify) -> AbstractContextManager[None]:
        """Call `notify` whenever a question may have opened or closed for such a user."""

        def hear(user: bytes | None) -> None:
            if user is None or owns(decode(user.decode()) or None):
                notify()

        channel = self._tenant.keys.key("runs", "asking")
        return self._tenant.backend.notifications.listening(channel, hear)
