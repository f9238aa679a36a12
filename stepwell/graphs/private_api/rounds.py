"""Keeping the cost of a round in proportion to its tasks, however many end or pause."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from langgraph.types import Interrupt

from stepwell.graphs.private_api import names
from stepwell.graphs.private_api.names import PregelLoop
from stepwell.graphs.private_api.patching import Patch, unpatched

Writes = Sequence[tuple[str, Any]]

_ROUND = "stepwell_round"
_SHOWING_CHECKPOINTS = frozenset(("checkpoints", "debug"))


@dataclass
class _Round:
    """What we keep beside a graph's pending writes, by task."""

    interrupts: dict[str, Sequence[Interrupt]]
    """As they are stored."""
    raised: dict[str, Writes] = field(default_factory=dict)
    """For the stream, where other writes are being stored in their place."""


def watch(loop: PregelLoop) -> None:
    """For a graph of a run, as it begins."""
    pending = loop.checkpoint_pending_writes
    vars(loop)[_ROUND] = _Round({task: it for task, key, it in pending if key == names.INTERRUPT})


def stored_interrupts(loop: PregelLoop, task: str) -> Sequence[Interrupt]:
    own: _Round | None = vars(loop).get(_ROUND)
    return own.interrupts.get(task, ()) if own else ()


def as_raised(loop: PregelLoop, task: str, writes: Writes) -> Writes:
    own: _Round | None = vars(loop).get(_ROUND)
    return own.raised.pop(task, writes) if own else writes


def _put_writes(loop: PregelLoop, task: str, writes: Writes, *, cached: bool = False) -> None:
    own: _Round | None = vars(loop).get(_ROUND)
    if own and [key for key, _ in writes] == [names.INTERRUPT]:
        stored = own.interrupts.get(task, ())
        own.interrupts[task] = interrupts = _to_store(loop, stored, writes[0][1])
        if interrupts is stored:
            return loop.output_writes(task, writes)
        own.raised[task], writes = writes, [(names.INTERRUPT, interrupts)]
    return unpatched[_put_writes](loop, task, writes, cached=cached)  # type: ignore[no-any-return]


def _to_store(
    loop: PregelLoop, stored: Sequence[Interrupt], raised: Sequence[Interrupt]
) -> Sequence[Interrupt]:
    """While a task has an earlier interrupt open, its list only grows, and so costs what it adds.

    Readers of a thread's state go by the run's open questions, but a stream shows this list.
    """
    known = {interrupt.id for interrupt in stored}
    new = [interrupt for interrupt in raised if interrupt.id not in known]
    is_shown = loop.stream and not _SHOWING_CHECKPOINTS.isdisjoint(loop.stream.modes)
    if len(new) == len(raised) or (is_shown and len(raised) != len(stored) + len(new)):
        return raised
    return (*stored, *new) if new else stored


PATCHES = [Patch(PregelLoop, "put_writes", _put_writes)]
