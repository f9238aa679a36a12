"""A supervised worker's end of its connection to the supervisor."""

import asyncio
import math
import os
import signal
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from stepwell.config.logging import redirect_logs, write_to_stderr
from stepwell.runtime.backend import Backend
from stepwell.runtime.worker.delivery.delivery import RELEASE_SECONDS
from stepwell.runtime.worker.probes import WorkerProbes
from stepwell.runtime.worker.processes.messages import DRAIN, HURRY, Report, Started
from stepwell.runtime.worker.worker import Worker
from stepwell.telemetry import metrics

_CLOSING_SECONDS = 10


class Link:
    """Carries this process's log and reports, and has it drain if the supervisor dies."""

    def __init__(self, descriptor: int, backend: Backend, worker: Worker) -> None:
        os.set_inheritable(descriptor, False)
        self._connection, self._sending = Connection(descriptor), threading.RLock()
        self._worker, self._probes = worker, WorkerProbes(backend, worker)
        self._seconds_to_stop = backend.settings.drain_seconds + RELEASE_SECONDS + _CLOSING_SECONDS

    async def run(self) -> None:
        """Returns once the worker has drained."""
        loop, worker = asyncio.get_running_loop(), self._worker
        for number in (DRAIN, signal.SIGINT):
            loop.add_signal_handler(number, self._drain_once)
        loop.add_signal_handler(HURRY, worker.hurry)
        # A pipe mixes the long lines of several processes, so the supervisor writes them all.
        redirect_logs(self._log)
        os.register_at_fork(after_in_child=self._leave_fork_out)
        threading.Thread(target=self._answer, name="supervisor", daemon=True).start()
        self._send(Started(self._seconds_to_stop))
        await worker.run()

    def _drain_once(self) -> None:
        if not self._worker.is_draining:
            self._worker.drain()

    def _answer(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._connection.recv()
                own = metrics.with_counted(self._probes.measure_worker())
                self._send(Report(self._probes.why_stuck(), own))
        signal.alarm(math.ceil(self._seconds_to_stop))  # It ends even a process that is stuck.
        os.kill(os.getpid(), DRAIN)

    def _log(self, text: str) -> None:
        if not self._send(text):
            write_to_stderr(text)

    def _send(self, message: str | Started | Report) -> bool:
        with suppress(OSError), self._sending:
            self._connection.send(message)
            return True
        return False

    def _leave_fork_out(self) -> None:
        """What a step forks must neither write between our messages, nor hide our death."""
        redirect_logs(write_to_stderr)
        self._connection.close()
