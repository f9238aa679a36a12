"""What a worker's process sends to its supervisor, apart from the lines of its log."""

import signal
from typing import NamedTuple

from prometheus_client import Metric

DRAIN, HURRY = signal.SIGTERM, signal.SIGUSR1
"""Two signals, since a process manager may send its own SIGTERM to every process as well."""


class Started(NamedTuple):
    """The worker takes runs from now on."""

    seconds_to_stop: float
    """The longest that it takes to drain."""


class Report(NamedTuple):
    """The worker's reply to any message."""

    why_stuck: str | None
    metrics: list[Metric]
