"""File locks. The kernel releases them when their holder dies, so none is ever stale."""

import fcntl
import os
import time
from pathlib import Path
from typing import BinaryIO


def acquire(path: Path, *, shared: bool = False) -> BinaryIO:
    """Wait for the lock, and hold it until the returned file is closed."""
    file = path.open("ab", buffering=0)
    fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
    return file


def try_acquire(path: Path, patience: float = 0) -> BinaryIO | None:
    """The exclusive lock, or None if others hold it for longer than `patience` seconds."""
    file = path.open("ab", buffering=0)
    deadline = time.monotonic() + patience
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                file.close()
                return None
            time.sleep(0.01)
        else:
            return file


def is_held(path: Path) -> bool:
    """Whether some process holds the exclusive lock."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        pass
    return False


def is_current(lock: BinaryIO, path: Path) -> bool:
    """Whether `path` is still the file that was locked, and not deleted or made anew."""
    try:
        return os.path.samestat(os.fstat(lock.fileno()), path.stat())
    except OSError:
        return False
