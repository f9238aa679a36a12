"""What this process counts, in Prometheus's format. docs/guides/monitoring.md has the list."""

import operator
import threading
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Generic, TypeVar

from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily, Sample

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4
SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600)

MOST_SERIES = 1000
OTHER = "(other)"
_LABEL_CHARACTERS = 100
_NOT_ADDED: dict[str, Callable[[float, float], float]] = {
    "process_start_time_seconds": min,
    "process_max_fds": min,
    "process_open_fds": max,
    "stepwell_worker_blocked_seconds": max,
}

# Not the library's own, where any dependency may have put metrics.
_registry = CollectorRegistry()
ProcessCollector(registry=_registry)

M = TypeVar("M", Counter, Histogram)


class Bounded(Generic[M]):
    """A metric with a limit on its series, so that a graph that makes up names fills no RAM."""

    def __init__(self, metric: M) -> None:
        self._metric: M = metric
        self._seen: set[tuple[str, ...]] = set()
        self._lock = threading.Lock()
        self.labels: Callable[..., M] = lru_cache(MOST_SERIES)(self._series)

    def _series(self, *values: str) -> M:
        labels = tuple(v[:_LABEL_CHARACTERS].encode(errors="replace").decode() for v in values)
        with self._lock:
            if len(self._seen) < MOST_SERIES:
                self._seen.add(labels)
            elif labels not in self._seen:
                labels = (OTHER,) * len(labels)
        return self._metric.labels(*labels)


def counter(name: str, meaning: str) -> Counter:
    return Counter(f"stepwell_{name}", meaning, registry=_registry)


def counters(name: str, meaning: str, *labels: str) -> Bounded[Counter]:
    return Bounded(Counter(f"stepwell_{name}", meaning, labels, registry=_registry))


def timings(name: str, meaning: str, *labels: str) -> Bounded[Histogram]:
    metric = Histogram(f"stepwell_{name}", meaning, labels, registry=_registry, buckets=SECONDS)
    return Bounded(metric)


def gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"stepwell_{name}", meaning, value)


def with_counted(measured_now: Iterable[Metric]) -> list[Metric]:
    """These, and all that this process has counted."""
    return [*measured_now, *_registry.collect()]


def combined(metrics: Iterable[Metric]) -> list[Metric]:
    """The metrics of several processes, as if they were of one."""
    families: dict[str, Metric] = {}
    series: dict[str, dict[object, Sample]] = {}
    for metric in metrics:
        families.setdefault(metric.name, Metric(metric.name, metric.documentation, metric.type))
        samples = series.setdefault(metric.name, {})
        combine = _NOT_ADDED.get(metric.name, operator.add)
        # The text format has no place for a time of creation, and would make it a further series.
        for sample in (it for it in metric.samples if it.name != f"{metric.name}_created"):
            key = sample.name, frozenset(sample.labels.items())
            value = combine(samples[key].value, sample.value) if key in samples else sample.value
            samples[key] = sample._replace(value=value)
    for name, family in families.items():
        family.samples = list(series[name].values())
    return list(families.values())


def exposition(measured_now: Iterable[Metric] = ()) -> bytes:
    return generate_latest(_Page(combined(with_counted(measured_now))))


class _Page:
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics
