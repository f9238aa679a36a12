"""Looking at a thread's state before a run goes on from it, while a refusal still costs nothing."""

from stepwell.core.errors import SkillError
from stepwell.graphs.engine.stopped_runs import StoppedRound
from stepwell.graphs.private_api.amendments import Writes
from stepwell.runtime.backend import Tenant
from stepwell.runtime.langgraph_api import thread_search
from stepwell.runtime.langgraph_api.state import writes
from stepwell.runtime.runs import journals, reading
from stepwell.runtime.runs.state_views import program_of, viewing


async def check_update(tenant: Tenant, name: str, update: Writes, checkpoint: str | None) -> None:
    """Where the state cannot be read from here, the worker finds out, and fails the run."""
    thread = await thread_search.read(tenant, name)
    if thread.version is None:
        return
    try:
        await program_of(tenant, thread.version)
    except SkillError:
        return
    async with viewing(tenant, name, thread.version, thread.last_run) as view:
        for key, value in update:
            writes.check_values(view, value if key == "__root__" else {key: value})
        await writes.tried(view, await view.checkpointer.aget_tuple(view.at(checkpoint)), update)


async def check_going_on(tenant: Tenant, cancelled: str) -> None:
    """The worker would find out too, and fail the run."""
    run = (await reading.read(tenant, cancelled)).run
    if entries := await journals.of_stopped_runs(tenant, run.thread):
        async with viewing(tenant, run.thread, run.version, run.id) as view:
            with view.blaming("cannot show its state"):
                stopped = await StoppedRound.at(view.graph, view.at(), entries)
        stopped.check_going_on()
