"""Where an unfinished run stands, and which updates may give it other next steps."""

from dataclasses import dataclass
from typing import Any, Self

from langgraph.channels import EphemeralValue
from langgraph.constants import END
from langgraph.types import PregelTask, StateSnapshot

from stepwell.core.errors import ConflictError
from stepwell.graphs.engine.stopped_runs import entries_of
from stepwell.graphs.host import Entry
from stepwell.runtime.backend import Tenant
from stepwell.runtime.records import Run
from stepwell.runtime.runs import journals
from stepwell.runtime.runs.state_views import View

AS_NODE = "stepwell_as_node"
"""In the metadata of a checkpoint that an update made: the step that it stood for."""


@dataclass(frozen=True)
class EditChecks:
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
        awaited = tenant.keys.key("run", run.id, "awaited")
        awaits_children = bool(await tenant.backend.database.execute("EXISTS", awaited))
        last_steps = await _last_steps(view, state)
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
        if self.awaits_children or self.run.waiting_on == "timer":
            raise refusal(self.run, "as_node cannot end its wait for a timer or another run")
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


async def _last_steps(view: View, state: StateSnapshot) -> set[str]:
    metadata: dict[str, Any] = dict(state.metadata or {})
    if metadata.get("source") != "loop" or state.parent_config is None:
        return {metadata[AS_NODE]} if AS_NODE in metadata else set()
    parent = await view.state(state.parent_config["configurable"]["checkpoint_id"], subgraphs=False)
    return {task.name for task in parent.tasks}


def _is_partway(task: PregelTask) -> bool:
    """Whether it is a subgraph that has stopped inside."""
    return isinstance(task.state, StateSnapshot) and task.state.metadata is not None
