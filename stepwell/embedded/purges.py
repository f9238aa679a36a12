"""Requests to purge an embedded store: to write its files anew, without what was deleted.

Each request is an empty file, so it outlasts a crash, and any process can make one or see it.
"""

import os
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from stepwell.blobs.storage import flush

_IDLE_FACTOR = 9
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 2, 1800
_SECONDS_AFTER_FAILURE = 60


class PurgeRequests:
    def __init__(self, store: Path) -> None:
        self._folder = store / "purge"

    def add(self, part: str = "all") -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        (self._folder / f"{part}.{uuid.uuid4().hex}").touch()
        flush(self._folder)
        flush(self._folder.parent)

    def pending(self, part: str = "*") -> list[Path]:
        """The requests so far. List them before a purge begins: it covers no later ones."""
        try:
            return list(self._folder.glob(f"{part}.*"))
        except FileNotFoundError:
            return []

    def remove(self, requests: Iterable[Path]) -> None:
        for request in requests:
            request.unlink(missing_ok=True)

    def note_progress(self) -> None:
        """Show that a purge goes on, so that a stopping service is not taken for stuck."""
        os.utime(self._folder)

    def has_progressed(self, seconds: float) -> bool:
        with suppress(OSError):
            return abs(time.time() - self._folder.stat().st_mtime) < seconds
        return False


def pause_after(seconds: float, has_worked: bool) -> float:
    """How long to rest after a purge of this length, so that purging takes a tenth of the time."""
    shortest = _SHORTEST_PAUSE_SECONDS if has_worked else _SECONDS_AFTER_FAILURE
    return min(max(_IDLE_FACTOR * seconds, shortest), _LONGEST_PAUSE_SECONDS)
