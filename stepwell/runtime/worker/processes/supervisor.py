"""Keeping several workers running, each in a process of its own. It imports no LangGraph."""

import asyncio
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

import structlog
from prometheus_client import Metric

from stepwell.config.logging import redirect_logs, write_to_stderr
from stepwell.core.errors import UnavailableError
from stepwell.core.loops import block_on
from stepwell.runtime.backend import Backend
from stepwell.runtime.metrics import deployment_metrics
from stepwell.runtime.worker.processes.child import Child
from stepwell.runtime.worker.processes.messages import DRAIN, HURRY
from stepwell.telemetry import metrics

log = structlog.get_logger()

_TICK_SECONDS = 0.05
_REPORT_SECONDS = 0.5
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 10
_STEADY_SECONDS = 30
"""A worker that has lived this long is replaced as promptly as the first was."""
_KILLED_STARTS = 3


class Supervisor:
    """The process behind `stepwell worker --processes`. Its probes speak for all its workers."""

    def __init__(self, backend: Backend, arguments: Sequence[str], count: int) -> None:
        """`arguments` make the `stepwell` command run one worker."""
        self._backend, self._count = backend, count
        self._command = [sys.executable, "-Pm", "stepwell", *arguments]
        # So that an edit to .env does not give a later worker other settings than the rest.
        self._environment = os.environ | backend.settings.as_environment()
        self._children: list[Child] = []
        self._counted_by_dead: list[Metric] = []
        self._counting, self._writing = threading.Lock(), threading.RLock()
        self._restarts = metrics.counter("worker_restarts", "Workers that died and were replaced.")
        self._draining = asyncio.Event()
        self._drained_at = math.inf
        self._failure: UnavailableError | None = None

    def drain(self) -> None:
        """Have every worker drain, or, the second time, hand over its runs at once."""
        number = HURRY if self._draining.is_set() else DRAIN
        self._drained_at = min(self._drained_at, time.monotonic())
        self._draining.set()
        for child in self._children:
            child.process.send_signal(number)

    async def run(self) -> None:
        """Returns once all have drained. Raises if one could not start, or did not drain."""
        redirect_logs(self._write)
        async with asyncio.TaskGroup() as tasks:
            for _ in range(self._count):
                tasks.create_task(self._keep_one_running())
        if self._failure:
            raise self._failure

    def why_stuck(self) -> str | None:
        for child in self._reporting():
            if child.silence > self._backend.settings.lease_seconds:
                cause = f"It has not answered for {child.silence:.0f} s. Restart the worker."
            elif not (cause := child.report.why_stuck or ""):
                continue
            return f"Process {child.process.pid}: {cause}"
        return None

    def why_unready(self) -> str | None:
        database = self._backend.database
        if self._draining.is_set():
            return "The worker is draining."
        if not any(child.started for child in self._children):
            return "None of the worker's processes has started."
        if not database.block(database.answers()):
            return "Redis cannot be reached. `stepwell doctor` tests it."
        return None

    def measure(self) -> list[Metric]:
        running = len(self._reporting())
        with self._counting:
            own = [metric for child in self._children for metric in child.report.metrics]
            own += self._counted_by_dead
        own.append(metrics.gauge("worker_processes", "Processes that run a worker.", running))
        return own + block_on(self._backend.database.loop, deployment_metrics(self._backend))

    def _reporting(self) -> list[Child]:
        """The workers that have started, each with a new report if it gives one in time."""
        children = [child for child in self._children if child.started]
        for child in children:
            child.ask()
        for child in children:
            child.wait_for_report(_REPORT_SECONDS)
        return children

    async def _keep_one_running(self) -> None:
        has_started, tries, pause = False, 0, _FIRST_PAUSE_SECONDS
        while not self._draining.is_set():
            began, tries = time.monotonic(), tries + 1
            try:
                child = await self._run_one()
            except OSError as error:
                ending, is_hopeless = f"could not be created ({error})", True
            else:
                code, has_started = child.process.returncode, has_started or bool(child.started)
                ending, is_hopeless = _in_words(code), code > 0 or tries == _KILLED_STARTS
                if self._draining.is_set() and child.started and code not in (0, -DRAIN, -HURRY):
                    self._fail(f"A worker's process {ending} as it drained.")
            if self._draining.is_set():
                return
            # After one good start the settings are right, and a failure may be a passing outage.
            if is_hopeless and not has_started:
                self._fail(f"A worker's process {ending} before it took any run.")
                self.drain()
                return
            if time.monotonic() - began > _STEADY_SECONDS:
                pause = _FIRST_PAUSE_SECONDS
            log.error(f"a worker's process {ending}, and is replaced", in_seconds=pause)
            self._restarts.inc()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._draining.wait(), pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    async def _run_one(self) -> Child:
        """Gives it when it has ended."""
        child = Child(self._command, self._environment, self._write)
        self._children = [*self._children, child]  # The probes' threads go through the old list.
        while child.process.poll() is None:
            patience = child.started.seconds_to_stop if child.started else _LONGEST_PAUSE_SECONDS
            if time.monotonic() > self._drained_at + patience:
                child.process.kill()
            self._reap_orphans()
            await asyncio.sleep(_TICK_SECONDS)
        await asyncio.to_thread(child.close)
        with self._counting:
            counted = [metric for metric in child.report.metrics if metric.type != "gauge"]
            self._counted_by_dead = metrics.combined([*self._counted_by_dead, *counted])
            self._children = [other for other in self._children if other is not child]
        return child

    def _reap_orphans(self) -> None:
        """A container's first process inherits whatever a dead worker had started."""
        own = {child.process.pid for child in self._children}
        with suppress(ChildProcessError):
            while os.getpid() == 1:
                ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                if not ended or ended.si_pid in own:
                    return
                os.waitpid(ended.si_pid, 0)

    def _fail(self, cause: str) -> None:
        remedy = "Look for the cause in the lines above."
        self._failure = self._failure or UnavailableError(cause, remedy)

    def _write(self, text: str) -> None:
        with self._writing:
            write_to_stderr(text)


def _in_words(code: int) -> str:
    if code < 0:
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with status {code}"
