"""Stopping services. The keeper is asked through a lock, so no process id can have gone stale."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stepwell.core.errors import ConflictError
from stepwell.embedded import locks
from stepwell.embedded.home import FOLDER, ServiceFiles, unusable


@contextmanager
def stopped(home: Path, name: str) -> Iterator[bool]:
    """Keep a service stopped, and say whether it ran. Attached clients start it again after."""
    files = ServiceFiles(home, name)
    was_running = locks.is_held(files.group)
    with locks.acquire(files.stop), locks.acquire(files.keeper):
        files.end_orphans()
        yield was_running


def shut_down(home: Path, name: str) -> bool:
    """Stop a service until somebody next attaches, and say whether it ran."""
    files = ServiceFiles(home, name)
    if not files.keeper.exists():
        return False
    files.down.touch()
    with stopped(home, name) as was_running:
        return was_running


def shut_down_all(home: Path) -> list[str]:
    """Stop every service of a home, and name those that ran."""
    try:
        names = sorted(lock.stem for lock in (home / FOLDER).glob("*.keeper"))
        return [name for name in names if shut_down(home, name)]
    except OSError as error:
        raise unusable(home, error) from None


@contextmanager
def reserved(home: Path, name: str) -> Iterator[None]:
    """Refuse if the service has clients, and make those that arrive wait."""
    # The patience is for the keeper, which takes this lock for a moment to count its clients.
    lock = locks.try_acquire(ServiceFiles(home, name).clients, patience=2)
    if lock is None:
        raise ConflictError(
            f"The embedded {name} service in {home} is in use.",
            "Stop the workers, servers and programs that are connected to it, then try again.",
        )
    with lock:
        yield
