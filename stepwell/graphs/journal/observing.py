"""The spans and metrics of what happens inside a run."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from langgraph.constants import START
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand

from stepwell.graphs.journal.attempt import Attempt
from stepwell.telemetry import metrics, tracing

_step_seconds = metrics.timings(
    "step_seconds", "Time of one attempt at a step.", "skill", "step", "outcome"
)
_UNTRACED = nullcontext(tracing.Span())


@contextmanager
def observed_step(attempt: Attempt) -> Iterator[None]:
    name, run = attempt.step.name, attempt.host.run
    if name.rpartition("/")[2] == START:  # Only an edge's condition.
        yield
        return
    began, outcome = time.monotonic(), "finished"
    attributes = {"stepwell.run": run.id, "stepwell.step": name}
    with observed(f"step {name}", attributes) if attempt.progress.is_traced else _UNTRACED as span:
        try:
            yield
        except BaseException as error:
            outcome = _outcome(error)
            raise
        finally:
            span.set({"stepwell.outcome": outcome})
            _step_seconds.labels(run.skill, name, outcome).observe(time.monotonic() - began)


def observed(
    name: str, attributes: tracing.Attributes | None = None
) -> AbstractContextManager[tracing.Span]:
    """A span in which a pause is no failure."""
    return tracing.current(tracing.start_span(name, attributes), no_fault=(GraphBubbleUp,))


def _outcome(error: BaseException) -> str:
    """In the words of a run's trace."""
    match error:
        case ParentCommand():
            return "finished"
        case GraphInterrupt():
            return "paused"
        case GraphBubbleUp() | asyncio.CancelledError():
            return "cut_short"
    return "failed"
