"""The metrics of the whole deployment, read from Redis at each scrape.

Runs and takeovers are counted there, by the script that makes the change. A worker's own count
would die with it, and would miss the runs that a client cancels.
"""

import asyncio
from collections import Counter
from collections.abc import Mapping

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from stepwell.core.errors import UnavailableError
from stepwell.db.keys import decode
from stepwell.runtime.backend import Backend
from stepwell.runtime.fleet.registry import Backlog, Fleet, read_totals
from stepwell.runtime.records import ENDED
from stepwell.telemetry.metrics import gauge

_READ_SECONDS = 5
_TAKEOVER = "takeover"


async def deployment_metrics(backend: Backend) -> list[Metric]:
    """Without Redis they are left out: a depth of 0 would have an autoscaler stop the workers."""
    found: list[Metric] = []
    if await backend.database.answers():
        try:
            async with asyncio.timeout(_READ_SECONDS):
                found = [*await _queues(backend.fleet), *await _runs(backend)]
        except (TimeoutError, UnavailableError):
            found = []
    return [gauge("redis_up", "Whether Redis answered this scrape.", bool(found)), *found]


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"stepwell_{name}", meaning, labels=[label])
    for key, value in sorted(values.items()):
        family.add_metric([key], value)
    return family


async def _queues(fleet: Fleet) -> list[Metric]:
    workers = Counter(queue for worker in await fleet.workers() for queue in worker.queues)
    queues = {name: Backlog(queue=name) for name in ("default", *workers)}
    queues |= {backlog.queue: backlog for backlog in await fleet.backlog()}
    depths = {name: backlog.depth for name, backlog in queues.items()}
    ages = {name: backlog.oldest_seconds for name, backlog in queues.items()}
    serving = {name: workers[name] for name in queues}
    return [
        _gauges("queue_depth", "Runs that only lack a worker.", "queue", depths),
        _gauges("queue_oldest_seconds", "How long the oldest of them has waited.", "queue", ages),
        _gauges("queue_workers", "Live workers that take runs from the queue.", "queue", serving),
    ]


async def _runs(backend: Backend) -> list[Metric]:
    totals: Counter[tuple[str, str]] = Counter()
    unfinished = dict.fromkeys(("queued", "running", "waiting"), 0)
    overdue = archive_lag = 0
    for counts, statuses, late, lag in await backend.fleet.read_each_tenant(read_totals):
        for field, count in counts.items():
            what, skill = field.split()
            totals[what, decode(skill)] += count
        for status, count in statuses:
            unfinished[status] += count
        overdue, archive_lag = max(overdue, late), max(archive_lag, lag)

    ended = CounterMetricFamily(
        "stepwell_runs_ended", "Runs that have ended.", labels=["skill", "outcome"]
    )
    takeovers = CounterMetricFamily(
        "stepwell_takeovers", "Times that a run lost its worker.", labels=["skill"]
    )
    # With the zeros, since a counter that first shows as 1 has no increase to alert on.
    _, published = await backend.library.catalogue()
    for skill in sorted({skill for _, skill in totals} | {each.name for each in published or ()}):
        takeovers.add_metric([skill], totals[_TAKEOVER, skill])
        for outcome in ENDED:
            ended.add_metric([skill, outcome], totals[outcome, skill])
    return [
        ended,
        takeovers,
        _gauges("runs", "Runs that have not ended.", "status", unfinished),
        gauge("overdue_seconds", "How long a timer has waited for any worker.", overdue / 1000),
        gauge("archive_lag_seconds", "How long history has waited to move.", archive_lag / 1000),
    ]
