"""Replacing the stores under a home, all or none, and keeping what they held.

Renaming the staged folder to `pending` decides the swap. If a crash follows, whoever next
needs a store finishes it.
"""

import time
from pathlib import Path

from stepwell.blobs.storage import flush
from stepwell.embedded import locks
from stepwell.embedded.home import FOLDER

_ASIDE = "aside"


def swap_in(home: Path, staged: Path) -> Path | None:
    """Put each folder of `staged` in place. Gives the folder that keeps the old ones, if any."""
    aside = _unused_name(home)
    (staged / _ASIDE).write_text(aside.name)
    for path in (*staged.rglob("*"), staged):
        flush(path)
    staged.rename(_pending(home))
    flush(home / FOLDER)
    finish_swap(home)
    return aside if aside.exists() else None


def finish_swap(home: Path) -> None:
    pending = _pending(home)
    if not pending.exists():
        return
    with locks.acquire(home / FOLDER / "swap.lock"):
        for new in [path for path in pending.glob("*") if path.is_dir()]:
            store = home / new.name
            if store.exists():
                aside = home / (pending / _ASIDE).read_text()
                aside.mkdir(mode=0o700, exist_ok=True)
                store.rename(aside / new.name)
                flush(aside)
            new.rename(store)
            flush(home)
        if pending.exists():
            (pending / _ASIDE).unlink(missing_ok=True)
            pending.rmdir()


def _pending(home: Path) -> Path:
    return home / FOLDER / "pending"


def _unused_name(home: Path) -> Path:
    moment = time.time()
    while (path := home / time.strftime("replaced-%Y%m%dT%H%M%SZ", time.gmtime(moment))).exists():
        moment += 1
    return path
