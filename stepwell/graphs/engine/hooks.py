"""Where what LangGraph does for a step meets the journal."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any

from langgraph.pregel import Pregel

from stepwell.core.errors import StepwellError
from stepwell.graphs.engine import retries
from stepwell.graphs.journal import unknown_outcomes
from stepwell.graphs.journal.attempt import Attempt, active
from stepwell.graphs.journal.kinds import interrupts
from stepwell.graphs.journal.kinds.nested import Numbering, SubgraphCall, TaskCall
from stepwell.graphs.private_api.calls import Interruption

_SIBLING_PATIENCE_SECONDS = 600


class StepHooks:
    """Those of one attempt."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._numberings: dict[str, Numbering] = {}
        self.takes_answers = attempt.takes_answers
        self.saves_every_step = not attempt.host.journal.is_format_1

    def may_write(self, writes: Sequence[tuple[str, Any]]) -> bool:
        """A call that writes to state by itself must do so on a replay too."""
        for call in self._attempt.enclosing_calls():
            if call.attempt is self._attempt:
                call.writes += writes
        return self._attempt.is_open

    def answer_to(self, asked: Interruption) -> Any:
        return interrupts.answer_to(self._attempt, asked)

    def stop_at_breakpoint(self, checkpoints: list[str], steps: list[str], input: Any) -> None:
        interrupts.stop_at_breakpoint(self._attempt, checkpoints, steps, input)

    def next_number(self, kind: Any) -> int:
        """For a call that leaves nothing to find again."""
        return self._numbering(kind).unused()

    def task_call(self, function: Any, input: Any) -> TaskCall | None:
        attempt = self._attempt
        if self._is_own_call("A @task") and attempt.is_saved:
            return TaskCall(attempt, self._numbering("task"), function, input)
        return None

    def subgraph_call(
        self, graph: Pregel[Any, Any, Any, Any], given: tuple[Any, ...], *, is_nested: bool
    ) -> SubgraphCall | None:
        attempt = self._attempt
        if not self._is_own_call("A subgraph"):
            return None
        is_saved = is_nested and attempt.is_saved and graph.checkpointer is not False
        numbering = self._numbering("subgraph") if is_nested else Numbering(attempt, "subgraph")
        return SubgraphCall(attempt, numbering, graph, given if is_saved else None)

    def _is_own_call(self, what: str) -> bool:
        """Not that of a step below, which was lent this one's config and may not run again."""
        attempt = self._attempt
        if attempt.has_finished or active.get() is not attempt:
            return False
        attempt.require_open(what)
        return True

    def _numbering(self, kind: Any) -> Numbering:
        return self._numberings.get(kind) or self._numberings.setdefault(
            kind, Numbering(self._attempt, kind)
        )


async def wind_up(attempt: Attempt, *, has_failed: bool = False) -> None:
    """Once a step's code has ended: let what it began get far enough, and settle what to ask."""
    while attempt.unscheduled:
        await asyncio.sleep(0.001)
    if attempt.pauses or has_failed:
        await _until(lambda: not _has_call_in_flight(attempt))
    if attempt.overtaking:
        await unknown_outcomes.clear_overtaken(attempt)
    if attempt.interrupts:
        await interrupts.show_one(attempt)


async def prepare_retry(attempt: Attempt) -> None:
    """A task or a subgraph that still ran would share its checkpoints with the next attempt's."""

    def has_inner_step() -> bool:
        calls = attempt.progress.in_flight.copy()
        nested = (call for call in calls if isinstance(call, SubgraphCall))
        return any(call.attempt is attempt for call in nested) or not all(
            task.done() for task in attempt.tasks
        )

    await _until(lambda: not has_inner_step())
    await retries.before_next_try(attempt)


async def give_up(attempt: Attempt, error: Exception, *, has_policies: bool) -> None:
    """For a step inside another, which may go on from its error. Its replay must fail too."""
    if has_policies:
        await retries.after_last_try(attempt)
    record = attempt.parent and attempt.parent.on_task_error.get(attempt.task.call_number)
    if record and not isinstance(error, StepwellError):  # Such as an outage, or a spent budget.
        await record(error)


def _has_call_in_flight(attempt: Attempt) -> bool:
    calls = attempt.progress.in_flight.copy()
    return any(call.attempt is attempt and not call.is_repeatable for call in calls)


async def _until(condition: Callable[[], bool]) -> None:
    give_up = time.monotonic() + _SIBLING_PATIENCE_SECONDS
    while not condition() and time.monotonic() < give_up:
        await asyncio.sleep(0.005)
