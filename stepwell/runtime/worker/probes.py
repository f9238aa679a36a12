"""What a worker's /livez, /readyz and /metrics say."""

from prometheus_client import Metric

from stepwell.core.loops import block_on
from stepwell.runtime.backend import Backend
from stepwell.runtime.metrics import deployment_metrics
from stepwell.runtime.worker.worker import Worker
from stepwell.telemetry.metrics import gauge
from stepwell.telemetry.probes import Pulse

_FROZEN_SECONDS = 600
"""An async step may block the graphs' loop for long. But no other run moves meanwhile."""


class WorkerProbes:
    def __init__(self, backend: Backend, worker: Worker) -> None:
        self._backend, self._worker = backend, worker
        self._queue, self._graphs = Pulse(backend.database.loop), Pulse(worker.graph_loop.loop)

    @property
    def _has_let_leases_end(self) -> bool:
        return self._queue.silence > self._backend.settings.lease_seconds

    def why_stuck(self) -> str | None:
        if self._has_let_leases_end:
            return f"No lease was renewed for {self._queue.silence:.0f} s. Restart the worker."
        if self._graphs.silence > _FROZEN_SECONDS:
            return (
                f"An async step has blocked every run for {self._graphs.silence:.0f} s. "
                "Restart the worker, and make that step a plain def."
            )
        return None

    def why_unready(self) -> str | None:
        database = self._backend.database
        if self._worker.is_draining:
            return "The worker is draining."
        if not database.block(database.answers()):
            return "Redis cannot be reached. `stepwell doctor` tests it."
        return None

    def measure_worker(self) -> list[Metric]:
        worker, blocked = self._worker, self._graphs.silence
        return [
            gauge("worker_runs", "Runs that this worker holds.", worker.runs),
            gauge("worker_concurrency", "Steps that it may run at once.", worker.concurrency),
            gauge("worker_blocked_seconds", "How long a step has blocked the others.", blocked),
        ]

    def measure(self) -> list[Metric]:
        own = self.measure_worker()
        if self._has_let_leases_end:
            return own
        return own + block_on(self._backend.database.loop, deployment_metrics(self._backend))
