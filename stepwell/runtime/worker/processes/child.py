"""One worker's process, as its supervisor sees it."""

import socket
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection

from stepwell.runtime.worker.processes.messages import Report, Started

_LAST_LINES_SECONDS = 1


class Child:
    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], log: Callable[[str], None]
    ) -> None:
        """The command gets the descriptor of its connection as a last argument."""
        self.started: Started | None = None
        self.report = Report(None, [])
        """The latest that it has sent."""
        self._log = log
        self._asking, self._has_answered = threading.Lock(), threading.Event()
        self._has_answered.set()
        self._asked_at = 0.0
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self.process = subprocess.Popen(
                [*command, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                env=environment,
                pass_fds=[theirs.fileno()],
                # Ctrl-C must count once, and a step may signal its whole process group.
                start_new_session=True,
            )
            self._connection = Connection(ours.detach())
        self._reader = threading.Thread(target=self._read, name="worker", daemon=True)
        self._reader.start()

    @property
    def silence(self) -> float:
        """For how many seconds it has owed a report."""
        return 0 if self._has_answered.is_set() else time.monotonic() - self._asked_at

    def ask(self) -> None:
        """For a new `report`, unless it owes one already."""
        with self._asking, suppress(OSError):
            if self._has_answered.is_set():
                self._asked_at = time.monotonic()
                self._has_answered.clear()
                self._connection.send(None)

    def wait_for_report(self, seconds: float) -> None:
        """Until that long after it was asked."""
        self._has_answered.wait(seconds - self.silence)

    def close(self) -> None:
        """Once it has ended: pass on the rest of its log."""
        self._reader.join(_LAST_LINES_SECONDS)

    def _read(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                match message := self._connection.recv():
                    case Started():
                        self.started = message
                    case Report():
                        self.report = message
                        self._has_answered.set()
                    case _:
                        self._log(message)
        with self._asking:
            self._connection.close()
