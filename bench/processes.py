"""The programs that a benchmark starts: their folder, their CPU time and their end."""

import os
import signal
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
TOOLS = ROOT / ".tools"
PATIENCE = 180


class Processes:
    """Ends every program that it started, and their children, however the benchmark ends."""

    def __enter__(self):
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
        # Beside the clone, because /tmp is often held in memory, where an fsync costs nothing.
        TOOLS.mkdir(exist_ok=True)
        self._scratch = tempfile.TemporaryDirectory(prefix="scratch-", dir=TOOLS)
        self.folder = Path(self._scratch.name)
        self._started = {}
        return self

    def __exit__(self, *_):
        # A second Ctrl-C must not leave frozen processes behind.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        self.thaw()
        for process, (_, stop) in reversed(self._started.items()):
            children = _tree(process)[1:]
            process.send_signal(stop)
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            for each in (*children, process):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()
        self._scratch.cleanup()
        signal.signal(signal.SIGINT, handler)

    def start(self, role, *command, variables=None, stop=signal.SIGKILL, **options):
        # Nothing else is inherited, so no key or endpoint of the caller's turns on tracing.
        environment = {"PATH": os.environ["PATH"], "HOME": self.folder, "PYTHONPATH": ROOT}
        environment |= variables or {}
        with self.log_of(role).open("a") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env={name: str(value) for name, value in environment.items()},
                start_new_session=True,
                **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | options,
            )
        self._started[process] = role, stop
        return process

    def run(self, role, *command, **options):
        process = self.start(role, *command, **options)
        if process.wait():
            raise self.failure(f"`{role}` failed")
        del self._started[process]

    def wait_until(self, condition, what):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if time.monotonic() > deadline or any(each.poll() for each in self._started):
                raise self.failure(f"{what} did not start")
            time.sleep(0.05)

    def log_of(self, role):
        return self.folder / f"{role}.log"

    def failure(self, cause):
        logs = (f"--- {log.stem}\n{log.read_text()[-2000:]}" for log in self.folder.glob("*.log"))
        return SystemExit("\n".join([*logs, f"Stopped, because {cause}. The logs are above."]))

    def freeze(self):
        self._signal_all(signal.SIGSTOP)

    def thaw(self):
        self._signal_all(signal.SIGCONT)

    def cpu_seconds(self):
        """So far, by role. Children that have ended count towards their parent."""
        seconds = Counter()
        for process, (role, _) in self._started.items():
            for each in _tree(process):
                with suppress(psutil.NoSuchProcess):
                    seconds[role] += sum(each.cpu_times()[:4])
        return seconds

    def _signal_all(self, number):
        for process in self._started:
            for each in _tree(process):
                with suppress(psutil.NoSuchProcess):
                    each.send_signal(number)


def _tree(process):
    """By parentage, since PostgreSQL's children leave its process group."""
    if process.poll() is not None:
        return []
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]
