"""The spans and metrics of a run's wait in the queue, and of its stay on a worker."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from stepwell.db.scripts import script
from stepwell.graphs.engine.execution import Failed, Outcome, Paused, Succeeded, Unfinished
from stepwell.runtime.backend import Tenant
from stepwell.runtime.fence import Fence
from stepwell.runtime.worker.delivery.lease import Lease
from stepwell.telemetry import metrics, tracing

_OUTCOMES = {Succeeded: "succeeded", Failed: "failed", Paused: "waiting", Unfinished: "released"}

_waits = metrics.timings("queue_wait_seconds", "Time from ready to taken.", "queue")


@asynccontextmanager
async def observed_delivery(lease: Lease) -> AsyncIterator[tracing.Span]:
    record = lease.record
    queue, taken, ready = record.queue, record.taken / 1000, (record.woken or record.taken) / 1000
    _waits.labels(queue).observe(taken - ready)
    if not tracing.is_on():
        yield tracing.Span()
        return
    run = {
        "stepwell.run": lease.run,
        "stepwell.skill": record.skill,
        "stepwell.tenant": lease.tenant.name,
    }
    parent = record.traceparent or await _submit_span(lease, run)
    tracing.start_span(f"queue {queue}", run, parent=parent, at=ready).end(at=taken)
    span = tracing.start_span(f"deliver {record.skill}", run, kind="CONSUMER", parent=parent)
    span.set({"stepwell.version": record.version, "stepwell.takeover": record.crashes > 0})
    with tracing.current(span):
        yield span


def note_outcome(span: tracing.Span, outcome: Outcome) -> None:
    span.set({"stepwell.outcome": _OUTCOMES[type(outcome)]})
    if isinstance(outcome, Failed):
        span.fail(outcome.cause or "SkillError")


async def _submit_span(lease: Lease, run: tracing.Attributes) -> str:
    """For a producer that does not trace, so that the run's deliveries still make one trace."""
    created = lease.record.created / 1000
    span = tracing.start_span(
        f"submit {lease.record.skill}", run, kind="PRODUCER", parent="", at=created
    )
    span.end(at=created)
    traceparent = span.traceparent or ""
    await _begin_trace(lease.tenant, lease.fence, traceparent)
    return traceparent


@script
async def _begin_trace(tenant: Tenant, fence: Fence, traceparent: str) -> None:
    """Store the span that the run's later deliveries go on from."""
