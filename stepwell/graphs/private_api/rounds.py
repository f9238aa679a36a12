"""Keeping the cost of a round in proportion to its tasks, however many end or pause."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langgraph.checkpoint.base import PendingWrite
from langgraph.errors import GraphBubbleUp
from langgraph.types import Interrupt

from stepwell.graphs.private_api import names
from stepwell.graphs.private_api.calls import AnyFuture
from stepwell.graphs.private_api.names import PregelLoop
from stepwell.graphs.private_api.patching import Patch, unpatched

Writes = Sequence[tuple[str, Any]]

_INDEX = "stepwell_pending_writes"
_SHOWING_CHECKPOINTS = frozenset(("checkpoints", "debug"))


@dataclass(frozen=True)
class _Index:
    """What a graph's pending writes hold, by task."""

    interrupts: dict[str, Sequence[Interrupt]]
    writers: set[str]
    """The tasks that have written anything else."""


def watch(loop: PregelLoop) -> None:
    """For a graph of a run, as it begins."""
    pending = loop.checkpoint_pending_writes
    vars(loop)[_INDEX] = _Index(
        {task: value for task, key, value in pending if key == names.INTERRUPT},
        {task for task, key, _ in pending if key != names.INTERRUPT},
    )


def stored_interrupts(loop: PregelLoop, task: str) -> Sequence[Interrupt]:
    index: _Index | None = vars(loop).get(_INDEX)
    return index.interrupts.get(task, ()) if index else ()


class _LoneWriter:
    """Stands in for a graph, without the pending writes that it would copy whenever a task ends."""

    __slots__ = ("_loop", "_streamed", "checkpoint_pending_writes")

    def __init__(self, loop: PregelLoop, streamed: Writes) -> None:
        self._loop, self._streamed = loop, streamed
        self.checkpoint_pending_writes: list[PendingWrite] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loop, name)

    def output_writes(self, task: str, _: Writes, *, cached: bool) -> None:
        self._loop.output_writes(task, self._streamed, cached=cached)


def _put_writes(loop: PregelLoop, task: str, writes: Writes, *, cached: bool = False) -> None:
    index: _Index | None = vars(loop).get(_INDEX)
    if index is None or task == names.NULL_TASK_ID or task in index.writers:
        unpatched[_put_writes](loop, task, writes, cached=cached)
        return
    to_store = writes
    match writes:
        case [(names.INTERRUPT, raised)]:
            stored = index.interrupts.get(task, ())
            index.interrupts[task] = interrupts = _to_store(loop, stored, raised)
            if interrupts is stored:
                loop.output_writes(task, writes)
                return
            to_store = [(names.INTERRUPT, interrupts)]
        case _:
            index.writers.add(task)
    if to_store is writes and not loop.checkpoint_pending_writes:
        unpatched[_put_writes](loop, task, writes, cached=cached)
    else:
        writer = _LoneWriter(loop, streamed=writes)
        unpatched[_put_writes](writer, task, to_store, cached=cached)
        loop.checkpoint_pending_writes.extend(writer.checkpoint_pending_writes)


def _to_store(
    loop: PregelLoop, stored: Sequence[Interrupt], raised: Sequence[Interrupt]
) -> Sequence[Interrupt]:
    """While a task has an earlier interrupt open, its list only grows, and so costs what it adds.

    Readers of a thread's state go by the run's open questions, but a stream may show this list.
    """
    known = {interrupt.id for interrupt in stored}
    new = [interrupt for interrupt in raised if interrupt.id not in known]
    is_shown = loop.stream and not _SHOWING_CHECKPOINTS.isdisjoint(loop.stream.modes)
    if len(new) == len(raised) or (is_shown and len(raised) != len(stored) + len(new)):
        return raised
    return (*stored, *new) if new else stored


def _on_done(futures: Any, task: Any, future: AnyFuture) -> None:
    """Whenever a task ends, LangGraph looks for a failure among all that have paused."""
    unpatched[_on_done](futures, task, future)
    if future in futures.failed and isinstance(future.exception(), GraphBubbleUp):
        with futures.lock:
            futures.failed.discard(future)


def _prepare_next_tasks(
    checkpoint: Any, pending_writes: list[PendingWrite], *args: Any, **options: Any
) -> Any:
    """Each task would search all the writes for a resume. Without one, any write serves as well."""
    has_resume = any(key == names.RESUME for _, key, _ in pending_writes)
    searched = pending_writes if has_resume else pending_writes[:1]
    return unpatched[_prepare_next_tasks](checkpoint, searched, *args, **options)


PATCHES = [
    Patch(PregelLoop, "put_writes", _put_writes),
    Patch(names.FuturesDict, "on_done", _on_done),
    Patch(names.loop, "prepare_next_tasks", _prepare_next_tasks),
]
