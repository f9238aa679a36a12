"""The process that runs one service for as long as it is wanted.

The keeper ends with its service. Attached clients start another unless the end was asked for.
A service ends only once it is purged. The memory service purges itself, and Redis has this keeper.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from stepwell.embedded import locks
from stepwell.embedded.home import ServiceFiles, reachable
from stepwell.embedded.purges import PurgeRequests, pause_after
from stepwell.embedded.redis.server import purge_redis

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 20
_PURGE_PATIENCE_SECONDS = 600

# Ends its own process group when its input closes, which is when the keeper dies, however it dies.
_LIFELINE = (
    "/bin/sh",
    "-c",
    f"trap '' TERM; read _; kill -TERM 0; sleep {_GRACE_SECONDS}; kill -KILL 0",
)


class Keeper:
    def __init__(self, files: ServiceFiles, lock: BinaryIO, idle_seconds: float) -> None:
        self._files, self._lock, self._idle_seconds = files, lock, idle_seconds
        self._requests, self._purging = PurgeRequests(files.data), threading.Lock()
        self._last_arrival = 0
        self._last_used = time.monotonic()
        self._closed_to_clients: BinaryIO | None = None

    def keep(self, command: list[str]) -> None:
        log_start = self._files.log.stat().st_size
        try:
            with self._running(command) as service:
                status = self._watch(service)
        except OSError as error:
            self._record_failure(str(error))
            return
        if status not in (None, -signal.SIGKILL, -signal.SIGTERM):
            self._record_failure(
                self._files.log_tail(log_start) or f"It ended with status {status}."
            )

    @contextmanager
    def _running(self, command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
        lifeline = subprocess.Popen(_LIFELINE, stdin=subprocess.PIPE, process_group=0)
        try:
            with locks.acquire(self._files.group) as group:
                self._files.group.write_text(str(lifeline.pid))
                service = subprocess.Popen(
                    command, process_group=lifeline.pid, pass_fds=[group.fileno()]
                )
            yield service
        finally:
            os.killpg(lifeline.pid, signal.SIGKILL)
        service.wait()

    def _watch(self, service: subprocess.Popen[bytes]) -> int | None:
        """The service's exit status, or None if it is no longer wanted."""
        if self._files.name == "redis":
            threading.Thread(target=self._keep_purging_redis, daemon=True).start()
        while service.poll() is None:
            if self._home_is_gone():
                return None  # A graceful stop would write to, or delete from, the next home.
            if locks.is_held(self._files.stop) or self._is_idle():
                self._stop(service)
                return None
            time.sleep(_POLL_SECONDS)
        return service.returncode

    def _stop(self, service: subprocess.Popen[bytes]) -> None:
        if self._files.name == "redis":
            self._purge_redis()
        service.terminate()
        while True:
            with suppress(subprocess.TimeoutExpired):
                service.wait(_GRACE_SECONDS)
            if service.returncode is not None or not self._requests.has_progressed(_GRACE_SECONDS):
                return

    def _keep_purging_redis(self) -> None:
        seconds, has_worked = 0.0, True
        while True:
            time.sleep(pause_after(seconds, has_worked))
            began = time.monotonic()
            has_worked = self._purge_redis()
            seconds = time.monotonic() - began

    def _purge_redis(self) -> bool:
        try:
            with self._purging:
                if self._requests.pending():
                    purge_redis(self._files.data, reachable(self._files.socket))
        except OSError as error:
            print(f"A purge failed, and will run again: {error}", file=sys.stderr, flush=True)
            return False
        return True

    def _home_is_gone(self) -> bool:
        return not locks.is_current(self._lock, self._files.keeper)

    def _is_idle(self) -> bool:
        clients = locks.try_acquire(self._files.clients)
        arrival = self._files.clients.stat().st_mtime_ns
        if clients is None or arrival != self._last_arrival:
            self._last_arrival, self._last_used = arrival, time.monotonic()
        elif self._has_idled():
            # Held to the end: a client that arrives now waits, then starts a new keeper.
            self._closed_to_clients = clients
            return True
        if clients is not None:
            clients.close()
        return False

    def _has_idled(self) -> bool:
        """A purge comes first, or a client that arrived during it would have to wait."""
        idle = time.monotonic() - self._last_used - self._idle_seconds
        return idle >= (_PURGE_PATIENCE_SECONDS if self._requests.pending() else 0)

    def _record_failure(self, cause: str) -> None:
        if not self._home_is_gone():
            draft = self._files.failure.with_suffix(".draft")
            draft.write_text(cause, encoding="utf-8", errors="replace")
            draft.replace(self._files.failure)


def main(home: str, name: str, lock: str, idle_seconds: str, *command: str) -> None:
    if os.fork():
        os._exit(0)  # The client reaps this process at once, and so is never left with a zombie.
    os.umask(0o077)
    # Signals that the client blocked or ignored would stay so in the service.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for signum in (signal.SIGTERM, signal.SIGCHLD):
        signal.signal(signum, signal.SIG_DFL)
    files = ServiceFiles(Path(home), name)
    with os.fdopen(int(lock), "ab") as held:
        Keeper(files, held, float(idle_seconds)).keep(list(command))


if __name__ == "__main__":
    main(*sys.argv[1:])
