"""A run's checkpoints, and whether another version of its skill can go on from one."""

from collections.abc import Iterator
from typing import Any

from langgraph.types import StateSnapshot
from pydantic import ValidationError

from stepwell.core.errors import ConflictError, InvalidInputError, NotFoundError, SkillError
from stepwell.core.json.plain import plain
from stepwell.core.json.schemas import misfit
from stepwell.core.process import budget
from stepwell.graphs.engine.resuming import entries_of
from stepwell.graphs.loading.typed_values import typed_update
from stepwell.graphs.private_api.checkpoints import require_state
from stepwell.runtime.backend import Tenant
from stepwell.runtime.records import Checkpoint, Run
from stepwell.runtime.runs import journals, reading, undone
from stepwell.runtime.runs.program import Program, View, bare_checkpointer, checkpoint_id, viewing
from stepwell.runtime.runs.reading import Skimmer
from stepwell.runtime.runs.submission import Submission
from stepwell.skills.library.version import SkillVersion
from stepwell.skills.reading.names import short


async def checkpoints(
    tenant: Tenant, thread: str, version: str, newest_run: str | None, limit: int
) -> list[Checkpoint]:
    async with viewing(tenant, thread, version, newest_run) as view:
        return [
            Checkpoint(
                id=checkpoint_id(state),
                run=dict(state.metadata or {}).get("run_id"),
                values=plain(state.values),
                next=list(state.next),
                created_at=state.created_at,
            )
            async for state in view.history(limit=limit)
        ]


async def state_at(
    tenant: Tenant, run: Run, checkpoint: str | None, version: str
) -> tuple[str, Any] | None:
    """A checkpoint's id and values, by default the run's last. None if there is no such one."""
    async with viewing(tenant, run.thread, version, run.id) as view:
        if (checkpoint := checkpoint or await _last_of(view, run)) is None:
            return None
        with view.blaming("cannot show its state"):
            state = await view.state(checkpoint, subgraphs=False)
    return (checkpoint, await budget.compute(plain, state.values)) if state.created_at else None


async def check_move(tenant: Tenant, run: Run, target: SkillVersion) -> None:
    """Raise unless `target` can go on from where the run stands."""
    request = await reading.read_request(tenant, run)
    # Asked first, since a run may have failed because its version cannot be imported.
    if not await bare_checkpointer(tenant).find_id(run.thread, None):
        Submission(run.skill, request, run.user).check(target)
        return
    async with viewing(tenant, run.thread, run.version, run.id) as old:
        checkpoint = await _last_of(old, run)
        if checkpoint is None:
            Submission(run.skill, request, run.user).check(target)
        await _check_fit(tenant, run, old, checkpoint, target)


async def fork_point(
    tenant: Tenant, run: Run, checkpoint: str | None, target: SkillVersion, edits: Any
) -> str:
    """The checkpoint that a fork starts from: the one named, or else the run's last."""
    if checkpoint and "/" in checkpoint:
        raise _partway(run, checkpoint.partition("/")[0])
    async with viewing(tenant, run.thread, run.version, run.id) as old:
        is_named, checkpoint = bool(checkpoint), checkpoint or await _last_of(old, run)
        if checkpoint is None:
            raise ConflictError(f"Run {run.id} has no checkpoint yet.", "Submit a new run instead.")
        if not is_named and await _has_finished_inner_effects(tenant, run, old, checkpoint):
            raise _partway(run, checkpoint)
        if not (saved := await old.checkpointer.aget_tuple(old.at(checkpoint))):
            raise NotFoundError(
                f"Thread {run.thread!r} has no checkpoint {checkpoint!r}.",
                f"`stepwell runs trace {run.id}` shows the checkpoint before each step.",
            )
        await require_state(old.checkpointer, saved)
        await undone.check_start(tenant, old.checkpointer, run.thread, checkpoint, is_fork=True)
        await _check_fit(tenant, run, old, checkpoint, target)
    if edits is not None:
        async with viewing(tenant, run.thread, target.digest, run.id) as new:
            await budget.compute(_check_edits, edits, new.program, target)
    return checkpoint


def _partway(run: Run, checkpoint: str) -> ConflictError:
    return ConflictError(
        f"Run {run.id} cannot be forked from the middle of a subgraph or a step, since the fork "
        "would repeat what came before.",
        f"To run that whole step again, with all its effects, fork from checkpoint {checkpoint}. "
        "If the run failed, `stepwell runs retry` repeats nothing.",
    )


async def _has_finished_inner_effects(
    tenant: Tenant, run: Run, view: View, checkpoint: str
) -> bool:
    """Whether the run stands inside a top-level step, past an inner one that had an effect."""
    entries = await journals.of_run(tenant, run.thread, run.id)
    effects = [entry for entry in entries if entry.has_effect]
    tasks = (await view.state(checkpoint, subgraphs=False)).tasks if effects else ()
    scopes = {entry.scope for task in tasks for entry in entries_of(task, effects)}
    inner = {scope.rpartition(":")[2] for scope in scopes if "|" in scope}
    finished = await Skimmer(tenant).headers(run, "step_finished") if inner else ()
    return any(header.task in inner for header in finished)


async def _last_of(view: View, run: Run) -> str | None:
    async for state in view.history(filter={"run_id": run.id}, limit=1):
        return checkpoint_id(state)
    return None


async def _check_fit(
    tenant: Tenant, run: Run, old: View, checkpoint: str | None, target: SkillVersion
) -> None:
    if target.digest == run.version:
        return
    before = await old.state(checkpoint)
    async with viewing(tenant, run.thread, target.digest, run.id) as new:
        try:
            fault = next(_differences(before, await new.state(checkpoint)), None)
        except SkillError as error:
            fault = error.cause.rstrip(".")
        except (ValidationError, TypeError) as error:
            fault = f"its state schema refuses the stored state ({' '.join(str(error).split())})"
    if target.needs_user and run.user is None:
        fault = "it has a memory grant, and the run has no user"
    if fault:
        raise ConflictError(
            f"Run {run.id} does not fit version {short(target.digest)}: {fault}. It stays on "
            f"{short(run.version)}.",
            "Publish a version that fits, or submit a new run.",
        )


def _differences(before: StateSnapshot, after: StateSnapshot, path: str = "") -> Iterator[str]:
    """A step's id names its journal, so under another id its effects would be repeated."""
    tasks = {task.id: task for task in after.tasks}
    for task in before.tasks:
        name = path + task.name
        if (same := tasks.pop(task.id, None)) is None:
            yield f"the pending step {name!r} is gone, or is reached by other edges"
        elif isinstance(task.state, StateSnapshot) and task.state.tasks:
            if isinstance(same.state, StateSnapshot):
                yield from _differences(task.state, same.state, f"{name}/")
            else:
                yield f"the pending step {name!r} is no longer a subgraph"
    if isinstance(before.values, dict) and isinstance(after.values, dict):
        for key, value in before.values.items():
            if key not in after.values and plain(value) not in (None, [], {}):
                yield f"the state key {key!r} holds a value, and is gone"


def _check_edits(edits: Any, program: Program, version: SkillVersion) -> None:
    keys = list(getattr(getattr(program.graph, "builder", None), "channels", ()))
    if not keys:
        raise InvalidInputError(
            f"Skill {version.name!r} is an @entrypoint, which has no state to edit.",
            "Fork it without edits, or submit a new run.",
        )
    if not isinstance(edits, dict) or edits.keys() - keys:
        raise InvalidInputError(
            f"The edits are {edits!r:.120}.", f"Give an object with some of: {', '.join(keys)}."
        )
    if fault := misfit(edits, (version.input_schema or {}) | {"required": []}):
        raise InvalidInputError(f"The edits do not fit the state: {fault}.", "Correct them.")
    typed_update(program.graph, edits)
