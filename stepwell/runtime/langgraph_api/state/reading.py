"""Reading a thread's state, and trying a change on it while a refusal still costs nothing."""

from contextlib import AbstractAsyncContextManager

from stepwell.core.errors import SkillError
from stepwell.graphs.engine.stopped_runs import StoppedRound
from stepwell.graphs.private_api.checkpoints import Writes
from stepwell.graphs.private_api.names import ROOT
from stepwell.runtime.backend import Tenant
from stepwell.runtime.langgraph_api.state import writes
from stepwell.runtime.langgraph_api.thread_search import Summary, ThreadIndex
from stepwell.runtime.runs import journals, reading
from stepwell.runtime.runs.program import Program
from stepwell.runtime.runs.state_views import View, program_of, viewing


class StateReader:
    """Reads the state of a tenant's threads. It imports their skills here."""

    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant

    async def program(self, version: str) -> Program:
        return await program_of(self._tenant, version)

    async def view(self, thread: str, version: str) -> View:
        """Through the version's own graph, for which no factory is called."""
        return View.of(self._tenant, await program_of(self._tenant, version), thread)

    def as_last_run(self, thread: Summary, version: str) -> AbstractAsyncContextManager[View]:
        """Through the graph that the thread's last run had."""
        return viewing(self._tenant, thread.id, version, thread.last_run)

    async def check_update(self, name: str, update: Writes, checkpoint: str | None) -> None:
        """Refuse an update that the state does not take, if the state can be read from here."""
        thread = await ThreadIndex(self._tenant).read(name)
        if thread.version is None:
            return
        try:
            await program_of(self._tenant, thread.version)
        except SkillError:
            return
        async with self.as_last_run(thread, thread.version) as view:
            for key, value in update:
                writes.check_values(view, value if key == ROOT else {key: value})
            await writes.tried(
                view, await view.checkpointer.aget_tuple(view.at(checkpoint)), update
            )

    async def check_going_on(self, cancelled: str) -> None:
        """Refuse to go on from a cancelled run where the worker would fail the new one."""
        run = (await reading.read(self._tenant, cancelled)).run
        if entries := await journals.of_stopped_runs(self._tenant, run.thread):
            async with viewing(self._tenant, run.thread, run.version, run.id) as view:
                with view.blaming("cannot show its state"):
                    stopped = await StoppedRound.at(view.graph, view.at(), entries)
            stopped.check_going_on()
