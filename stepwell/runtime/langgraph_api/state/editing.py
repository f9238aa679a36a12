"""Changing a thread's state, so that its unfinished run can go on and repeats no effect.

A step's id comes from its checkpoint, and names its journal and its questions. So where a step
has begun, values are *amended*: added to that checkpoint, as `Command(update=...)` would add them.
LangGraph's own update, which makes a new checkpoint and chooses the next steps afresh, serves an
idle thread, and the *moves* that `EditChecks` allows.
"""

import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.channels import EphemeralValue
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.constants import END
from langgraph.types import Command, PregelTask, StateSnapshot, StateUpdate

from stepwell.core.errors import ConflictError, InvalidInputError
from stepwell.core.json.plain import fingerprint
from stepwell.core.process import budget
from stepwell.graphs.engine.resuming import entries_of
from stepwell.graphs.host import Entry
from stepwell.graphs.loading.typed_values import typed_update
from stepwell.graphs.private_api.names import INPUT, NULL_TASK_ID
from stepwell.runtime.backend import PerTenant, Tenant
from stepwell.runtime.fence import UNFENCED
from stepwell.runtime.files import namespaces
from stepwell.runtime.langgraph_api.state.course import AS_NODE, Course, EditCheck, last_steps_of
from stepwell.runtime.langgraph_api.state.exclusion import Turn, taking_turn
from stepwell.runtime.langgraph_api.state.reading import (
    amendment_of,
    as_bad_input,
    check_values,
    earlier_amendment,
)
from stepwell.runtime.langgraph_api.thread_records import Summary, ThreadIndex, ThreadRecords
from stepwell.runtime.live_skills import provide_assistant
from stepwell.runtime.records import Run
from stepwell.runtime.runs import journals, reading, threads
from stepwell.runtime.runs.program import View, no_such_checkpoint, program_of, viewing
from stepwell.runtime.runs.reading import read_history
from stepwell.runtime.runs.submission import is_reserved
from stepwell.skills.reading.names import ASSISTANT, canonical

_Check = Callable[[Sequence[StateUpdate], Course], Awaitable[None]]


class StateEditor(PerTenant):
    """Updates, copies and prunes the state of a tenant's threads."""

    async def update(
        self,
        thread: Summary,
        supersteps: Sequence[Sequence[StateUpdate]],
        namespace: str | None = None,
        checkpoint: str | None = None,
        check: EditCheck | None = None,
    ) -> RunnableConfig:
        """The checkpoint that has the change. Only a thread without state takes several updates.

        `check` is told what the change would do before anything is stored, and may refuse it.
        """
        skill, version = await self._writer(thread)
        await program_of(self._tenant, version)  # Before the turn, since it can take seconds.
        async with taking_turn(self._tenant, thread, skill) as turn:
            thread, version = turn.thread, turn.thread.version or version
            async with viewing(
                self._tenant, thread.id, version, thread.last_run, turn.fence
            ) as root:
                await self._roll_back(root)
                before = budget.held()

                async def before_write(*_: str) -> None:
                    # As late as can be, so that an update which the state refuses changes nothing.
                    await turn.announce(version)
                    if len(supersteps) > 1:  # Each reads the state anew, so the last one's may go.
                        await budget.release(before)

                root.checkpointer.before_put = root.checkpointer.before_writes = before_write
                edit = _Edit(
                    self._tenant, turn, root.inside(namespace), check and partial(check, version)
                )
                return await edit.apply(supersteps, checkpoint)

    async def copy(self, source: Summary) -> str:
        """The id of a new thread with the same owner, metadata, ttl and history, and no runs."""
        target = str(uuid.uuid4())
        await ThreadRecords(self._tenant).create(target, source.user, source.metadata, source.ttl)
        try:
            if source.skill and source.version:
                program = await program_of(self._tenant, source.version)
                thread = await ThreadIndex(self._tenant).read(target)
                async with taking_turn(self._tenant, thread, source.skill) as turn:
                    await turn.announce(source.version)
                    await program.checkpointer(self._tenant, turn.fence).acopy_thread(
                        source.id, target
                    )
            await namespaces.copy(self._tenant, source.id, target, UNFENCED)
        except BaseException:
            await threads.delete(self._tenant, target)
            raise
        return target

    async def keep_latest(self, thread: Summary) -> None:
        """Remove every checkpoint that the latest state does not rest on."""
        if thread.skill is None or thread.version is None:
            return
        program = await program_of(self._tenant, thread.version)
        async with taking_turn(self._tenant, thread, thread.skill) as turn:
            await program.checkpointer(self._tenant, turn.fence).aprune([thread.id])

    async def _writer(self, thread: Summary) -> tuple[str, str]:
        if thread.skill and thread.version:
            return thread.skill, thread.version
        name = thread.metadata.get("graph_id")
        if not isinstance(name, str):
            raise ConflictError(
                f"Thread {thread.id!r} has no skill yet, so its state has no keys.",
                "Submit a run to it first, or name the skill as graph_id in its metadata.",
            )
        if canonical(name) == ASSISTANT:
            await provide_assistant(self._tenant.backend.library)
        live = await self._tenant.backend.library.resolve(name)
        return live.name, live.digest

    async def _roll_back(self, view: View) -> None:
        """What the thread's next run would do first. Done later, it would undercut the edit."""
        key = self._tenant.keys.key("thread", view.thread, "discards")
        if runs := await self._tenant.execute("SMEMBERS", key):
            await view.checkpointer.delete_runs(view.thread, [run.decode() for run in runs])
            await self._tenant.execute("SREM", key, *runs)


class _Edit:
    def __init__(self, tenant: Tenant, turn: Turn, view: View, check: _Check | None) -> None:
        self._tenant, self._turn, self._view, self._check = tenant, turn, view, check

    async def apply(
        self, supersteps: Sequence[Sequence[StateUpdate]], checkpoint: str | None
    ) -> RunnableConfig:
        view = self._view
        supersteps = [[self._checked(update) for update in updates] for updates in supersteps]
        saved = latest = await view.checkpointer.aget_tuple(view.at())
        if checkpoint and checkpoint != (latest and latest.checkpoint["id"]):
            saved = await view.checkpointer.aget_tuple(view.at(checkpoint))
        if saved is None and (checkpoint or view.namespace):
            raise no_such_checkpoint(view.thread, checkpoint or view.namespace)
        run = await self._unfinished_run()
        if run and latest and saved is latest and await self._has_begun(run, latest):
            return await self._within(run, latest, supersteps[0][0])
        if run and run.status != "failed":
            raise refusal(run, "only its latest checkpoint can be changed")
        updates = [update for updates in supersteps for update in updates]
        await self._ask_caller(None, saved, updates, rerouted=updates[0])
        self._turn.plan = {"abandoned": run.id} if run else {}
        return await self._branch(saved, supersteps, {})

    async def _ask_caller(
        self,
        run: Run | None,
        saved: CheckpointTuple | None,
        updates: list[StateUpdate],
        rerouted: StateUpdate | None,
    ) -> None:
        """`rerouted` is the update that LangGraph will choose new next steps for, if any."""
        if not self._check:
            return
        async with budget.refunded():  # The states that this reads are not kept.
            course = await Course.at(self._view, saved, run)
            if rerouted and saved and not updates[0].as_node:
                course = await course.after(self._view, saved, await self._carried(saved, rerouted))
            await self._check(updates, course)

    def _checked(self, update: StateUpdate) -> StateUpdate:
        """With the types that the state declares."""
        values, as_node, _ = update
        check_values(self._view, values)
        steps = self._view.graph.nodes
        if as_node not in (None, INPUT, *steps) and (as_node, values) != (END, None):
            raise InvalidInputError(
                f"as_node is {as_node!r:.80}.",
                f"Use one of: {', '.join(steps)}; or {END}, with no values, to drop the next "
                "steps.",
            )
        return update._replace(values=typed_update(self._view.graph, values))

    async def _unfinished_run(self) -> Run | None:
        """The one that waits, or that failed and can be retried."""
        thread = self._turn.thread
        if thread.last_run is None:
            return None
        run = (await reading.read(self._tenant, thread.last_run, with_output=False)).run
        if run.status in ("succeeded", "cancelled"):
            return None
        return None if run.status == "failed" and thread.status == "idle" else run

    async def _has_begun(self, run: Run, latest: CheckpointTuple) -> bool:
        """A run that goes on from another's checkpoint can stop before it has one of its own."""
        is_own = run.status != "failed" or latest.metadata.get("run_id") == run.id
        return is_own or bool(await read_history(self._tenant, "EXISTS", run.id, "journal"))

    async def _within(
        self, run: Run, saved: CheckpointTuple, update: StateUpdate
    ) -> RunnableConfig:
        checks = await EditChecks.of(self._tenant, run, self._view)
        as_node = update.as_node or checks.router
        rerouted = update._replace(as_node=as_node) if as_node else None
        await self._ask_caller(run, saved, [update], rerouted)
        if as_node is None:
            changed = await self._amend(run, saved, update.values)
        else:
            checks.check_move(as_node)
            changed = await self._move(run, saved, update._replace(as_node=as_node))
        checkpoint = changed["configurable"]["checkpoint_id"]
        self._turn.change |= {"run": run.id, "checkpoint": checkpoint}
        self._turn.change |= {"as_node": as_node} if as_node else {}
        return changed

    async def _move(self, run: Run, saved: CheckpointTuple, update: StateUpdate) -> RunnableConfig:
        if saved.metadata.get("run_id") != run.id and earlier_amendment(saved):
            raise refusal(run, "with as_node its own update would be applied a second time")
        # The run knows its own checkpoints by these.
        marks = {key: value for key, value in saved.metadata.items() if is_reserved(key)}
        if run.status == "waiting":
            self._turn.plan = {"moved": run.id}
            self._turn.wait_before([])
        changed = await self._branch(saved, [[update]], marks | {AS_NODE: update.as_node})
        await self._ask_to_go_on(changed)
        return changed

    async def _amend(self, run: Run, saved: CheckpointTuple, values: Any) -> RunnableConfig:
        config: RunnableConfig = {**saved.config, "metadata": {"run_id": run.id}}
        amendment = await amendment_of(self._view, saved, values)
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
        if len(supersteps) == len(supersteps[0]) == 1 and first.as_node != END:
            supersteps = [[await self._carried(saved, first)]]
        with as_bad_input():
            return await view.graph.abulk_update_state(config, supersteps)

    async def _carried(self, saved: CheckpointTuple | None, update: StateUpdate) -> StateUpdate:
        """LangGraph's update would leave out what was amended before."""
        carried: Any = Command(update=await amendment_of(self._view, saved, update.values))
        return update._replace(values=carried) if earlier_amendment(saved) else update

    async def _ask_to_go_on(self, changed: RunnableConfig) -> None:
        """The question that a breakpoint here would ask. With no step left, the run just ends."""
        steps = list((await self._view.state(None, subgraphs=False)).next)
        if steps:
            self._turn.wait_before(steps)
            self._turn.change["question"] = fingerprint(changed["configurable"]["checkpoint_id"])


@dataclass(frozen=True)
class EditChecks:
    """Where an unfinished run stands, and which updates may give it other next steps."""

    run: Run
    view: View
    tasks: tuple[PregelTask, ...]
    last_steps: set[str]
    """Those that led to `tasks`."""
    effects: list[Entry]
    """The run's calls that a step would repeat if it started afresh."""
    awaits_children: bool

    @classmethod
    async def of(cls, tenant: Tenant, run: Run, view: View) -> Self:
        entries = await journals.of_run(tenant, run.thread, run.id)
        effects = [entry for entry in entries if entry.has_effect]
        state = await view.state(None)
        awaits_children = await tenant.has("run", run.id, "awaited")
        last_steps = await last_steps_of(view, state)
        return cls(run, view, state.tasks, last_steps, effects, awaits_children)

    @property
    def router(self) -> str | None:
        """At a breakpoint: the step whose conditional edge chose the next, and can choose again."""
        at_breakpoint = {question.kind for question in self.run.questions} == {"breakpoint"}
        has_begun = any(self.has_effects(task) or _is_partway(task) for task in self.tasks)
        if not at_breakpoint or has_begun or self.view.namespace or len(self.last_steps) != 1:
            return None
        [step] = self.last_steps
        graph: Any = self.view.graph
        return step if graph.builder.branches.get(step) else None

    def check_move(self, as_node: str) -> None:
        if self.view.namespace:
            raise refusal(self.run, "as_node cannot be used inside a subgraph")
        if self.awaits_children or self.run.signals or self.run.waiting_on == "timer":
            raise refusal(
                self.run, "as_node cannot end its wait for a signal, a timer or another run"
            )
        if as_node == END:
            return
        for task in filter(self.has_effects, self.tasks):
            if not (len(self.tasks) == 1 and as_node == task.name and self._can_be_skipped(task)):
                cause = f"step {task.name!r} would start afresh and repeat its effects"
                raise refusal(self.run, cause)
        if self.effects and as_node not in self.last_steps | {task.name for task in self.tasks}:
            raise refusal(self.run, f"going on from {as_node!r} could repeat its effects")

    def has_effects(self, task: PregelTask) -> bool:
        return bool(entries_of(task, self.effects))

    def _can_be_skipped(self, task: PregelTask) -> bool:
        """A step after a join, or a deferred one, stays due even if an update stands in for it."""
        graph = self.view.graph
        triggers = graph.nodes[task.name].triggers
        return all(isinstance(graph.channels[name], EphemeralValue) for name in triggers)


def refusal(run: Run, cause: str) -> ConflictError:
    other = "submit a new run" if run.status == "failed" else "cancel the run first"
    return ConflictError(
        f"Run {run.id} is unfinished on thread {run.thread!r}, and {cause}.",
        f"Update the latest state without as_node, or {other}.",
    )


def _is_partway(task: PregelTask) -> bool:
    """Whether it is a subgraph that has stopped inside."""
    return isinstance(task.state, StateSnapshot) and task.state.metadata is not None
