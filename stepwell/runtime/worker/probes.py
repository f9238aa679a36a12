"""A worker's /livez, /readyz and /metrics.

Threads of their own answer, so that a worker whose event loop is stuck can say so.
"""

import asyncio
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

import structlog
from prometheus_client import Metric

from stepwell.core.loops import block_on
from stepwell.core.process.listening import url_of
from stepwell.runtime.backend import Backend
from stepwell.runtime.metrics import deployment_metrics, gauge
from stepwell.runtime.worker.worker import Worker
from stepwell.telemetry import metrics

log = structlog.get_logger()

_BEAT_SECONDS = 0.1
_FROZEN_SECONDS = 600
"""An async step may block the graphs' loop for long. But no other run moves meanwhile."""


class _Answer(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


class _Pulse:
    """How long an event loop has not got round to its timers."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._due = loop, time.monotonic()
        loop.call_soon_threadsafe(self._beat)

    @property
    def silence(self) -> float:
        return max(time.monotonic() - self._due, 0)

    def _beat(self) -> None:
        self._due = time.monotonic() + _BEAT_SECONDS
        self._loop.call_later(_BEAT_SECONDS, self._beat)


class _Probes:
    def __init__(self, backend: Backend, worker: Worker) -> None:
        self._backend, self._worker = backend, worker
        self._queue, self._graphs = _Pulse(backend.database.loop), _Pulse(worker.graph_loop.loop)

    def answer(self, path: str) -> _Answer:
        match path:
            case "/livez":
                return _verdict("live", self._why_stuck())
            case "/readyz":
                return _verdict("ready", self._why_stuck() or self._why_unready())
            case "/metrics":
                page = metrics.exposition(self._measure())
                return _Answer(HTTPStatus.OK, page, metrics.CONTENT_TYPE)
        return _Answer(HTTPStatus.NOT_FOUND, b"A worker has /livez, /readyz and /metrics.\n")

    @property
    def _has_let_leases_end(self) -> bool:
        return self._queue.silence > self._backend.settings.lease_seconds

    def _why_stuck(self) -> str | None:
        if self._has_let_leases_end:
            return f"No lease was renewed for {self._queue.silence:.0f} s. Restart the worker."
        if self._graphs.silence > _FROZEN_SECONDS:
            return (
                f"An async step has blocked every run for {self._graphs.silence:.0f} s. "
                "Restart the worker, and make that step a plain def."
            )
        return None

    def _why_unready(self) -> str | None:
        database = self._backend.database
        if self._worker.is_draining:
            return "The worker is draining."
        if not database.block(database.answers()):
            return "Redis cannot be reached. `stepwell doctor` tests it."
        return None

    def _measure(self) -> list[Metric]:
        worker, blocked = self._worker, self._graphs.silence
        own = [
            gauge("worker_runs", "Runs that this worker holds.", worker.runs),
            gauge("worker_concurrency", "Steps that it may run at once.", worker.concurrency),
            gauge("worker_blocked_seconds", "How long a step has blocked the others.", blocked),
        ]
        if self._has_let_leases_end:
            return own
        return own + block_on(self._backend.database.loop, deployment_metrics(self._backend))


def _verdict(good: str, fault: str | None) -> _Answer:
    status = HTTPStatus.SERVICE_UNAVAILABLE if fault else HTTPStatus.OK
    return _Answer(status, f"{fault or good}\n".encode())


class _Server(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, listener: socket.socket, probes: _Probes) -> None:
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.probes = listener, probes


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 5

    def handle(self) -> None:
        with suppress(ConnectionError):  # A prober may hang up as soon as it has the status.
            super().handle()

    def do_GET(self) -> None:
        answer = self.server.probes.answer(self.path.partition("?")[0])
        self.send_response_only(answer.status)
        self.send_header("content-type", answer.content_type)
        self.send_header("content-length", str(len(answer.body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(answer.body)

    def do_HEAD(self) -> None:
        self.do_GET()

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def answering_probes(listener: socket.socket, backend: Backend, worker: Worker) -> Iterator[None]:
    with _Server(listener, _Probes(backend, worker)) as server:
        threading.Thread(
            target=server.serve_forever, args=[_BEAT_SECONDS], name="probes", daemon=True
        ).start()
        log.info("answering probes", url=url_of(listener))
        try:
            yield
        finally:
            server.shutdown()
