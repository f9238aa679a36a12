"""Where what LangGraph does for a step meets the journal."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from langgraph.pregel import Pregel

from stepwell.graphs.attempt import Attempt, active
from stepwell.graphs.call_internals import Interruption
from stepwell.graphs.journal import interrupts, unknown_outcomes
from stepwell.graphs.journal.nested import Numbering, SubgraphCall, TaskCall

_SIBLING_PATIENCE_SECONDS = 600


class StepHooks:
    """Those of one attempt."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._numberings: dict[str, Numbering] = {}
        self.takes_answers = attempt.takes_answers

    def may_write(self, writes: Sequence[tuple[str, Any]]) -> bool:
        """A call that writes to state by itself must do so on a replay too."""
        for call in self._attempt.enclosing_calls():
            call.writes += [write for write in writes if not write[0].startswith("__")]
        return self._attempt.is_open

    def answer_to(self, asked: Interruption) -> Any:
        return interrupts.answer_to(self._attempt, asked)

    def stop_at_breakpoint(self, checkpoint: str | None, steps: list[str]) -> None:
        interrupts.stop_at_breakpoint(self._attempt, checkpoint, steps)

    def next_number(self, kind: Any) -> int:
        """For a call that leaves nothing to find again."""
        return self._numbering(kind).unused()

    def task_call(self, function: Any, input: Any) -> TaskCall | None:
        if not self._is_journaled:
            return None
        return TaskCall(self._attempt, self._numbering("task"), function, input)

    def subgraph_call(
        self, graph: Pregel[Any, Any, Any, Any], input: Any, settings: Any
    ) -> SubgraphCall | None:
        if not self._is_journaled:
            return None
        return SubgraphCall(self._attempt, self._numbering("subgraph"), graph, input, settings)

    @property
    def _is_journaled(self) -> bool:
        """Not from a step below, which was lent this one's config and may not run again."""
        return self._attempt.is_saved and self._attempt.is_open and active.get() is self._attempt

    def _numbering(self, kind: Any) -> Numbering:
        return self._numberings.get(kind) or self._numberings.setdefault(
            kind, Numbering(self._attempt, kind)
        )


async def wind_up(attempt: Attempt) -> None:
    """Once a step's code has ended: let what it began get far enough, and settle what to ask."""
    while attempt.unscheduled:
        await asyncio.sleep(0.001)
    if not attempt.pauses:
        return
    in_flight, give_up = attempt.progress.in_flight, time.monotonic() + _SIBLING_PATIENCE_SECONDS
    while any(call.attempt is attempt for call in in_flight.copy()) and time.monotonic() < give_up:
        await asyncio.sleep(0.005)
    if attempt.overtaking:
        await unknown_outcomes.clear_overtaken(attempt)
    if attempt.interrupts:
        await interrupts.show_one(attempt)
