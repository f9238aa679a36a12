"""Attaching to a service that runs under `settings.home`, and starting it if need be."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from stepwell.core.errors import StepwellError, UnavailableError
from stepwell.embedded import home, locks
from stepwell.embedded.home import ServiceFiles
from stepwell.embedded.swap import finish_swap

if TYPE_CHECKING:
    from stepwell.config.settings import Settings

_START_SECONDS = 900  # A first start may download a program or a model.
_STARTS = 5
_MAY_NAME_A_FOLDER = ("embedder", "reranker")
_WATCH_SECONDS = 0.1
_SECONDS_AFTER_FAILURE = 2


def accepts(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        return probe.connect_ex(str(path)) == 0


class LocalService:
    """One service for all the processes that share a home.

    `command` gives the command line that listens on a unix socket, and `ready` tests that socket.
    """

    def __init__(
        self,
        settings: Settings,
        name: str,
        command: Callable[[Path], list[str]],
        *,
        ready: Callable[[Path], bool] = accepts,
    ) -> None:
        self._settings, self._name, self._command, self._ready = settings, name, command, ready
        self._home = settings.home.resolve()
        self._files = ServiceFiles(self._home, name)
        self._guard = threading.Lock()
        self._lock: BinaryIO | None = None
        self._detached = threading.Event()
        self._has_served = False

    def attach(self) -> Path:
        """The socket, once it is ready. The service is kept running until `detach`."""
        home.prepare(self._home)
        try:
            detached = self._take_lock()
            path = home.reachable(self._files.socket)
            self._wait_until_ready(path, detached)
        except BaseException as error:
            if not self._has_served:
                self.detach()
            if isinstance(error, OSError):
                raise home.unusable(self._home, error) from None
            raise
        self._has_served = True
        return path

    def detach(self) -> None:
        """Let the service go. An `attach` that another thread is waiting in gives up."""
        with self._guard:
            self._release_lock()

    def _take_lock(self) -> threading.Event:
        """Count as a client. The event is set when that ends."""
        lock = locks.acquire(self._files.clients, shared=True)
        self._files.clients.touch()
        with self._guard:
            if self._lock is not None and locks.is_current(self._lock, self._files.clients):
                lock.close()
            else:
                self._release_lock()
                self._lock, self._detached = lock, threading.Event()
                watch = [lock, self._detached]
                threading.Thread(target=self._revive, args=watch, daemon=True).start()
            return self._detached

    def _release_lock(self) -> None:
        self._detached.set()
        if self._lock is not None:
            self._lock.close()
        self._lock, self._has_served = None, False

    def _wait_until_ready(self, path: Path, detached: threading.Event) -> None:
        deadline = time.monotonic() + _START_SECONDS
        earlier_failure = self._failed_at()
        starts = 0
        while not (self._is_kept() and self._ready(path)):
            if self._failed_at() != earlier_failure:
                raise self._unavailable(self._files.failure.read_text(encoding="utf-8"))
            if starts > _STARTS:
                raise self._unavailable(
                    f"It was killed {_STARTS} times. Is the machine out of RAM?"
                )
            if time.monotonic() > deadline:
                raise self._unavailable(f"It was not ready after {_START_SECONDS} seconds.")
            starts += self._start(earlier_failure)
            if detached.wait(0.01):
                raise UnavailableError(f"The connection closed while {self._name} was starting.")

    def _is_kept(self) -> bool:
        return locks.is_held(self._files.keeper) and not locks.is_held(self._files.stop)

    def _failed_at(self) -> float:
        try:
            return self._files.failure.stat().st_mtime
        except FileNotFoundError:
            return 0

    def _start(self, known_failure: float) -> bool:
        """Start a keeper, unless there is one, a stop is wanted, or there is news of a failure."""
        lock = locks.try_acquire(self._files.keeper)
        if lock is None:
            return False
        with lock:
            if locks.is_held(self._files.stop) or self._failed_at() != known_failure:
                return False
            self._files.end_orphans()
            finish_swap(self._home)
            self._files.socket.unlink(missing_ok=True)
            self._files.down.unlink(missing_ok=True)
            self._files.rotate_log()
            command = self._command(home.reachable(self._files.socket))
            keeper = [self._home, self._name, lock.fileno(), self._settings.idle_seconds]
            with self._files.log.open("ab") as log:
                launch = subprocess.run(
                    [sys.executable, "-Pm", f"{__package__}.keeper", *map(str, keeper), *command],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=self._files.folder,
                    env=self._environment(),
                    pass_fds=[lock.fileno()],
                    start_new_session=True,
                )
        if launch.returncode:
            raise self._unavailable(self._files.log_tail())
        return True

    def _environment(self) -> dict[str, str]:
        from stepwell.core.settings import foreign_dotenv

        # The service runs in another folder, where no .env or stepwell.toml can overrule these.
        paths: dict[str, object] = {"home": self._home}
        for name in _MAY_NAME_A_FOLDER:
            if (value := getattr(self._settings, name)) and Path(value).is_dir():
                paths[name] = str(Path(value).absolute())
        settings = self._settings.model_copy(update=paths)
        return {**os.environ, **foreign_dotenv(), **settings.as_environment()}

    def _revive(self, lock: BinaryIO, detached: threading.Event) -> None:
        pause = _WATCH_SECONDS
        while not detached.wait(pause):
            # A start that fails is tried again, and `attach` tells whoever asks why it fails.
            pause = _SECONDS_AFTER_FAILURE
            with suppress(OSError, ValueError, StepwellError):
                if not locks.is_current(lock, self._files.clients):
                    return  # The home was deleted.
                home.reachable(self._files.socket)  # Cleaners of /tmp take the link away.
                failed_at = self._failed_at()
                is_due = abs(time.time() - failed_at) > _SECONDS_AFTER_FAILURE
                if self._has_served and is_due and self._has_died():
                    self._start(failed_at)
                pause = _WATCH_SECONDS

    def _has_died(self) -> bool:
        keeper = self._files.keeper
        return keeper.exists() and not locks.is_held(keeper) and not self._files.down.exists()

    def _unavailable(self, cause: str) -> UnavailableError:
        return UnavailableError(
            f"The embedded {self._name} service did not start:\n{cause}\n"
            f"Remove the cause and try again. Its log is {self._files.log}."
        )
