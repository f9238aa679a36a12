"""Looking at a thread's state before a run goes on from it, while a refusal still costs nothing."""

from stepwell.core.errors import ConflictError, SkillError
from stepwell.graphs.amendments import Writes
from stepwell.runtime import reading, thread_search
from stepwell.runtime.backend import Tenant
from stepwell.runtime.state import writes
from stepwell.runtime.state.standing import Standing
from stepwell.runtime.state.views import program_of, viewing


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
    """A new run has a journal of its own, and would repeat what a pending step has done."""
    if not await tenant.backend.database.execute(
        "EXISTS", tenant.keys.key("run", cancelled, "journal")
    ):
        return
    run = (await reading.read(tenant, cancelled)).run
    async with viewing(tenant, run.thread, run.version, run.id) as view:
        with view.blaming("cannot show its state"):
            standing = await Standing.of(tenant, run, view)
    for task in filter(standing.has_effects, standing.tasks):
        if task.result is None:
            raise ConflictError(
                f"Run {run.id} was cancelled in step {task.name!r}, and going on would repeat "
                "that step's effects. Send new input, skip the step by updating the state with "
                "as_node, or branch from an earlier checkpoint."
            )
