"""Changing a thread's state, so that its unfinished run can go on and repeats no effect.

A step's id comes from its checkpoint, and names its journal and its questions. So where a step
has begun, values are *amended*: added to that checkpoint, as `Command(update=...)` would add them.
Elsewhere LangGraph's own update makes a new checkpoint, and chooses the next steps afresh.
"""

from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels import EphemeralValue
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.constants import END
from langgraph.types import Command, PregelTask, StateSnapshot, StateUpdate

from stepwell.core.errors import ConflictError, InvalidInputError
from stepwell.core.plain import fingerprint
from stepwell.runtime import reading
from stepwell.runtime.backend import Tenant
from stepwell.runtime.checkpoints.internals import NULL_TASK_ID
from stepwell.runtime.records import Run
from stepwell.runtime.state import writes
from stepwell.runtime.state.exclusion import Turn, taking_turn
from stepwell.runtime.state.views import View, no_such_checkpoint, program_of, viewing
from stepwell.runtime.submission import is_reserved
from stepwell.runtime.thread_search import Summary

_INPUT = "__input__"


async def update(
    tenant: Tenant,
    thread: Summary,
    supersteps: Sequence[Sequence[StateUpdate]],
    namespace: str | None = None,
    checkpoint: str | None = None,
) -> RunnableConfig:
    """The checkpoint that has the change. Only a thread without state takes several updates."""
    skill, version = await _writer(tenant, thread)
    await program_of(tenant, version)  # Before the turn, since it can take seconds.
    async with taking_turn(tenant, thread, skill) as turn:
        thread, version = turn.thread, turn.thread.version or version
        async with viewing(tenant, thread.id, version, thread.last_run, turn.fence) as root:
            await _roll_back(tenant, root)
            edit = _Edit(tenant, turn, root.inside(namespace))
            changed = await edit.apply(supersteps, checkpoint)
        turn.wrote(tenant, skill, version)
        return changed


async def _writer(tenant: Tenant, thread: Summary) -> tuple[str, str]:
    if thread.skill and thread.version:
        return thread.skill, thread.version
    name = thread.metadata.get("graph_id")
    if not isinstance(name, str):
        raise ConflictError(
            f"Thread {thread.id!r} has no skill yet, so its state has no keys. Submit a run to "
            "it first, or name the skill as graph_id in its metadata."
        )
    live = await tenant.backend.library.resolve(name)
    return live.name, live.digest


async def _roll_back(tenant: Tenant, view: View) -> None:
    """What the thread's next run would do first. Done later, it would undercut the edit."""
    key, execute = (
        tenant.keys.key("thread", view.thread, "discards"),
        tenant.backend.database.execute,
    )
    if runs := await execute("SMEMBERS", key):
        await view.checkpointer.delete_runs(view.thread, [run.decode() for run in runs])
        await execute("SREM", key, *runs)


class _Edit:
    def __init__(self, tenant: Tenant, turn: Turn, view: View) -> None:
        self._tenant, self._turn, self._view = tenant, turn, view

    async def apply(
        self, supersteps: Sequence[Sequence[StateUpdate]], checkpoint: str | None
    ) -> RunnableConfig:
        view = self._view
        for updates in supersteps:
            for values, as_node, _ in updates:
                self._check(values, as_node)
        saved = latest = await view.checkpointer.aget_tuple(view.at())
        if checkpoint and checkpoint != (latest and latest.checkpoint["id"]):
            saved = await view.checkpointer.aget_tuple(view.at(checkpoint))
        if saved is None and (checkpoint or view.namespace):
            raise no_such_checkpoint(view.thread, checkpoint or view.namespace)
        run = await self._unfinished_run()
        if run and latest and saved is latest and latest.metadata.get("run_id") == run.id:
            return await self._within(run, latest, supersteps[0][0])
        if run and run.status != "failed":
            raise self._refusal(run, "only its latest checkpoint can be changed")
        changed = await self._branch(saved, supersteps, {})
        self._turn.change |= {"abandoned": run.id} if run else {}
        return changed

    def _check(self, values: Any, as_node: str | None) -> None:
        writes.check_values(self._view, values)
        steps = self._view.graph.nodes
        if as_node not in (None, _INPUT, *steps) and (as_node, values) != (END, None):
            raise InvalidInputError(
                f"as_node is {as_node!r:.80}. Use one of: {', '.join(steps)}; or {END}, with no "
                "values, to drop the next steps."
            )

    async def _unfinished_run(self) -> Run | None:
        """The one that waits, or that failed and can be retried."""
        thread = self._turn.thread
        run = thread.last_run and (await reading.read(self._tenant, thread.last_run)).run
        if not run or run.status in ("succeeded", "cancelled"):
            return None
        return None if run.status == "failed" and thread.status == "idle" else run

    async def _within(
        self, run: Run, saved: CheckpointTuple, update: StateUpdate
    ) -> RunnableConfig:
        view, as_node = self._view, update.as_node
        state = await view.state(None)
        begun = await self._with_effects(run, state.tasks)
        at_breakpoint = {question.kind for question in run.questions} == {"breakpoint"}
        can_reroute = not (view.namespace or begun or any(map(_is_under_way, state.tasks)))
        moves = as_node is not None or (at_breakpoint and can_reroute)
        if moves:
            await self._check_move(run, state, begun, as_node)
            # The run knows its own checkpoints by these.
            marks = {key: value for key, value in saved.metadata.items() if is_reserved(key)}
            changed = await self._branch(saved, [[update]], marks)
            await self._ask_to_go_on(changed)
        else:
            changed = await self._amend(run, saved, update.values)
        checkpoint = changed["configurable"]["checkpoint_id"]
        self._turn.change |= {"run": run.id, "checkpoint": checkpoint, "moves": moves}
        self._turn.change |= {"as_node": as_node} if as_node else {}
        return changed

    async def _amend(self, run: Run, saved: CheckpointTuple, values: Any) -> RunnableConfig:
        config: RunnableConfig = {**saved.config, "metadata": {"run_id": run.id}}
        amendment = await writes.amendment(self._view, saved, values)
        await self._view.checkpointer.aput_writes(config, amendment, NULL_TASK_ID)
        return saved.config

    async def _branch(
        self,
        saved: CheckpointTuple | None,
        supersteps: Sequence[Sequence[StateUpdate]],
        marks: dict[str, Any],
    ) -> RunnableConfig:
        view = self._view
        config = view.at(saved and saved.checkpoint["id"]) | {"metadata": marks}
        first = supersteps[0][0]
        if saved is not None and first.as_node != END:
            amendment = await writes.amendment(view, saved, first.values)
            # LangGraph's update would leave out what was amended before.
            if writes.earlier_amendment(saved):
                supersteps = [[StateUpdate(Command(update=amendment), first.as_node)]]
        with writes.as_bad_input():
            return await view.graph.abulk_update_state(config, supersteps)  # type: ignore[arg-type]

    async def _with_effects(self, run: Run, tasks: Sequence[PregelTask]) -> list[PregelTask]:
        """The steps that have called an effect or another skill."""
        key = self._tenant.keys.key("run", run.id, "journal")
        scopes = set()
        for packed in await self._tenant.backend.database.execute("HVALS", key):
            entry = await self._tenant.payloads.get(run.thread, packed)
            scopes.add(entry["scope"].partition("|")[0])
        return [task for task in tasks if scopes & {task.id, task.name, f"{task.name}:{task.id}"}]

    async def _check_move(
        self, run: Run, state: StateSnapshot, begun: list[PregelTask], as_node: str | None
    ) -> None:
        if self._view.namespace:
            raise self._refusal(run, "as_node cannot be used inside a subgraph")
        key = self._tenant.keys.key("run", run.id, "awaited")
        has_children = await self._tenant.backend.database.execute("EXISTS", key)
        if has_children or run.waiting_on == "timer":
            raise self._refusal(run, "as_node cannot end its wait for a timer or another run")
        for task in begun:
            is_replaced = as_node == task.name and len(state.tasks) == 1
            if as_node != END and not (is_replaced and self._starts_by_plain_edge(task)):
                raise self._refusal(
                    run, f"step {task.name!r} would start afresh and repeat its effects"
                )

    def _starts_by_plain_edge(self, task: PregelTask) -> bool:
        """A step after a join, or a deferred one, stays due even if an update stands in for it."""
        graph = self._view.graph
        triggers = graph.nodes[task.name].triggers
        return all(isinstance(graph.channels[name], EphemeralValue) for name in triggers)

    async def _ask_to_go_on(self, changed: RunnableConfig) -> None:
        """The question that a breakpoint here would ask. With no step left, the run just ends."""
        steps = list((await self._view.state(None, subgraphs=False)).next)
        if steps:
            asked = {"step": ", ".join(steps), "value": {"next": steps}, "answer_schema": None}
            self._turn.question = self._tenant.payloads.pack(asked)
            self._turn.change["question"] = fingerprint(changed["configurable"]["checkpoint_id"])

    def _refusal(self, run: Run, cause: str) -> ConflictError:
        other = "submit a new run" if run.status == "failed" else "cancel the run first"
        return ConflictError(
            f"Run {run.id} is unfinished on thread {run.thread!r}, and {cause}. Update the latest "
            f"state without as_node, or {other}."
        )


def _is_under_way(task: PregelTask) -> bool:
    """Whether it is a subgraph that has stopped partway."""
    return isinstance(task.state, StateSnapshot) and task.state.metadata is not None
