"""Reading a thread's state, and trying a change on it while a refusal still costs nothing."""

import asyncio
import copy
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple, empty_checkpoint
from langgraph.graph import StateGraph
from langgraph.store.base import BaseStore
from pydantic import BaseModel
from redis.exceptions import RedisError

from stepwell.core.errors import InvalidInputError, SkillError, StepwellError, describe
from stepwell.core.json.schemas import misfit
from stepwell.graphs.engine.resuming import StoppedRound
from stepwell.graphs.loading.inputs import update_schema
from stepwell.graphs.loading.typed_values import typed_writes
from stepwell.graphs.private_api.checkpoints import (
    Writes,
    amendments_in,
    as_overwrite,
    preview,
    stacked,
)
from stepwell.graphs.private_api.names import ROOT, ensure_message_ids
from stepwell.runtime.backend import PerTenant
from stepwell.runtime.langgraph_api.thread_records import Summary, ThreadIndex
from stepwell.runtime.runs import journals, reading, undone
from stepwell.runtime.runs.program import Program, View, free_versions, program_of, viewing


class StateReader(PerTenant):
    """Reads the state of a tenant's threads. It imports their skills here."""

    async def program(self, version: str) -> Program:
        return await program_of(self._tenant, version)

    async def keep_freeing_versions(self) -> None:
        """For a server: unload the versions that it has imported, once they are not wanted."""
        backend = self._tenant.backend
        while True:
            await asyncio.sleep(backend.settings.lease_seconds)
            with suppress(StepwellError, RedisError):  # It tries again.
                await free_versions(backend)

    def store(self, program: Program, user: str | None) -> BaseStore:
        return program.store(self._tenant, user)

    async def view(self, thread: Summary, version: str) -> View:
        """Through the version's own graph. A factory is called only if there is none."""
        program = await program_of(self._tenant, version)
        if not program.skill.is_unbuilt:
            return View.of(self._tenant, program, thread.id)
        async with self.as_last_run(thread, version) as view:
            return view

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
                check_values(view, value if key == ROOT else {key: value})
            saved = await view.checkpointer.aget_tuple(view.at(checkpoint))
            await tried(view, saved, typed_writes(view.graph, update))

    async def check_going_on(self, cancelled: str) -> None:
        """Refuse to go on from a cancelled run where the worker would fail the new one."""
        run = (await reading.read(self._tenant, cancelled)).run
        if entries := await journals.of_stopped_runs(self._tenant, run.thread):
            async with viewing(self._tenant, run.thread, run.version, run.id) as view:
                await undone.check_start(self._tenant, view.checkpointer, run.thread, None)
                with view.blaming("cannot show its state"):
                    stopped = await StoppedRound.at(view.graph, view.at(), entries)
            stopped.check_going_on()


@contextmanager
def as_bad_input() -> Iterator[None]:
    """Whatever a reducer, a validator or an edge raises here, it raises at the client's values."""
    try:
        yield
    except StepwellError:
        raise
    except Exception as error:
        cause = " ".join(describe(error).partition("\nFor troubleshooting")[0].split())
        raise InvalidInputError(
            f"The state does not take the update: {cause.rstrip('.'):.600}.", "Correct it."
        ) from error


def check_values(view: View, values: Any) -> None:
    """LangGraph would drop a key that it does not know, and store a value of the wrong type."""
    builder = getattr(view.graph, "builder", None)
    if not isinstance(builder, StateGraph):
        raise InvalidInputError(
            f"Skill {view.program.skill.folder.name!r} is an @entrypoint, which has no state to "
            "edit.",
            "Answer its question, or submit a new run.",
        )
    keys = list(builder.channels)
    if values is None or keys == [ROOT]:
        return
    if not isinstance(values, dict) or values.keys() - keys:
        raise InvalidInputError(
            f"The values are {values!r:.120}.", f"Give an object with some of: {', '.join(keys)}."
        )
    whole = {key: found.value for key, value in values.items() if (found := as_overwrite(value))}
    if fault := misfit(values | whole, update_schema(builder, overwritten=whole)):
        raise InvalidInputError(f"The values do not fit the state: {fault}.", "Correct them.")


def earlier_amendment(saved: CheckpointTuple | None) -> Writes:
    return amendments_in(saved.pending_writes if saved else None)


async def amendment_of(view: View, saved: CheckpointTuple | None, values: Any) -> Writes:
    is_root = ROOT in view.graph.channels and values is not None
    return await tried(view, saved, [(ROOT, values)] if is_root else [*(values or {}).items()])


async def tried(view: View, saved: CheckpointTuple | None, update: Writes) -> Writes:
    """Writes that do what the checkpoint's earlier amendment does, and then apply `update`.

    They are tried first, since a write that the state refuses would fail every later read.
    """
    if saved is None:
        saved = CheckpointTuple(view.at(), empty_checkpoint(), {"step": -1})
    channels, new = view.graph.channels, copy.deepcopy(update)
    with as_bad_input():
        ensure_message_ids(channels, new)
        writes = stacked(channels, earlier_amendment(saved), new)
        state = await preview(view.graph, view.checkpointer, saved, writes)
        _validate(view, state.values)
    return writes


def _validate(view: View, values: dict[str, Any]) -> None:
    schema = view.graph.builder.state_schema  # type: ignore[attr-defined]
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        schema(**{key: value for key, value in values.items() if key in schema.model_fields})
