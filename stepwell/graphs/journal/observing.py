"""The spans and metrics of what happens inside a run."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from langchain_core.messages import UsageMetadata
from langgraph.constants import START
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand

from stepwell.graphs.journal.attempt import Attempt
from stepwell.telemetry import metrics, tracing

_step_seconds = metrics.timings(
    "step_seconds", "Time of one attempt at a step.", "skill", "step", "outcome"
)
_tokens = metrics.counters("tokens", "Tokens of chat models.", "skill", "model", "direction")
_UNTRACED = nullcontext(tracing.Span())


@contextmanager
def observed_step(attempt: Attempt) -> Iterator[None]:
    name, run = attempt.step.name, attempt.host.run
    if name.rpartition("/")[2] == START:  # Only an edge's condition.
        yield
        return
    began, outcome = time.monotonic(), "finished"
    with _step_span(attempt) as span:
        try:
            yield
        except BaseException as error:
            outcome = _outcome(error)
            raise
        finally:
            span.set({"stepwell.outcome": outcome})
            _step_seconds.labels(run.skill, name, outcome).observe(time.monotonic() - began)


def _step_span(attempt: Attempt) -> AbstractContextManager[tracing.Span]:
    if not attempt.progress.is_traced:
        return _UNTRACED
    name, run = attempt.step.name, attempt.host.run
    return observed(f"step {name}", {"stepwell.run": run.id, "stepwell.step": name})


def observed(
    name: str, attributes: tracing.Attributes | None = None
) -> AbstractContextManager[tracing.Span]:
    """A span in which a pause is no failure."""
    return tracing.current(tracing.start_span(name, attributes), no_fault=(GraphBubbleUp,))


def start_model_span(model: str) -> tracing.Span:
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model}
    return tracing.start_span(f"chat {model}", attributes, kind="CLIENT")


def observe_reply(span: tracing.Span, skill: str, model: str, usage: UsageMetadata) -> None:
    used = {"input": usage["input_tokens"], "output": usage["output_tokens"]}
    for direction, tokens in used.items():
        _tokens.labels(skill, model, direction).inc(max(tokens, 0))
        span.set({f"gen_ai.usage.{direction}_tokens": tokens})
    span.end()


def end_failed_call(span: tracing.Span, error: BaseException) -> None:
    if isinstance(error, Exception):  # Otherwise it was cancelled, or its reader had had enough.
        span.fail(error)
    span.end()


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
