"""The files through which a service's clients and its keeper agree."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from stepwell.embedded import locks

FOLDER = "services"
_GRACE_SECONDS = 20
_LOG_BYTES = 5_000_000
_TAIL_LINES = 8


class ServiceFiles:
    def __init__(self, home: Path, name: str) -> None:
        self.name, self.data, self.folder = name, home / name, home / FOLDER
        self.socket = self.folder / f"{name}.sock"
        self.log = self.folder / f"{name}.log"
        # Each client holds it shared, and touches it on arriving.
        self.clients = self.folder / f"{name}.clients"
        # Held by the keeper, and before that by the client that starts the keeper.
        self.keeper = self.folder / f"{name}.keeper"
        # Held by the service's own processes. It names their process group.
        self.group = self.folder / f"{name}.group"
        # Held by whoever needs the service stopped.
        self.stop = self.folder / f"{name}.stop"
        # Present after `stepwell down`, so that attached clients do not bring the service back.
        self.down = self.folder / f"{name}.down"
        # Why the service last failed.
        self.failure = self.folder / f"{name}.failure"

    def rotate_log(self) -> None:
        if self.log.exists() and self.log.stat().st_size > _LOG_BYTES:
            self.log.replace(self.log.with_suffix(".log.1"))

    def log_tail(self, since: int = 0) -> str:
        with self.log.open("rb") as log:
            log.seek(max(since, self.log.stat().st_size - 4000))
            return "\n".join(
                log.read().decode(errors="replace").strip().splitlines()[-_TAIL_LINES:]
            )

    def end_orphans(self) -> None:
        """End a service that outlived its keeper. The caller holds the keeper's lock.

        A process group's number is not reused while a member lives, and the lock says one does.
        """
        deadline = time.monotonic() + _GRACE_SECONDS
        for signum in (signal.SIGTERM, signal.SIGKILL):
            if locks.is_held(self.group) and (group := self.group.read_text()).isdecimal():
                with suppress(ProcessLookupError):
                    os.killpg(int(group), signum)
            while locks.is_held(self.group) and time.monotonic() < deadline:
                time.sleep(0.01)
        locks.acquire(self.group).close()
