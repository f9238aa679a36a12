"""The home: the folder with the embedded services' data, sockets, locks and logs."""

import hashlib
import os
import signal
import stat
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import quote

from stepwell.core.errors import InvalidInputError
from stepwell.embedded import locks

FOLDER = "services"
_GRACE_SECONDS = 20
_LOG_BYTES = 5_000_000
_TAIL_LINES = 8

_SOCKET_PATH_BYTES = 100  # The kernel allows 107 on Linux and 103 on macOS.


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
            lines = log.read().decode(errors="replace").strip().splitlines()
        return "\n".join(lines[-_TAIL_LINES:])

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


def prepare(home: Path) -> None:
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A folder that holds other things, such as a project, keeps its mode and stays in git.
        if not any(home.iterdir()):
            home.chmod(0o700)
            (home / ".gitignore").write_text("*\n")
        (home / FOLDER).mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise unusable(home, error) from None


def unusable(home: Path, error: OSError) -> InvalidInputError:
    return InvalidInputError(
        f"Cannot keep data in {home}: {error.strerror}.",
        "Set STEPWELL_HOME to a folder that you can write to.",
    )


def reachable(socket: Path) -> Path:
    """A name for `socket` that fits the kernel's limit, and needs no quoting in a URL."""
    name = os.fsencode(socket)
    if len(name) <= _SOCKET_PATH_BYTES and quote(name) == str(socket):
        return socket
    link = _private_folder() / hashlib.sha256(os.fsencode(socket.parent)).hexdigest()[:24]
    with suppress(FileExistsError):
        link.symlink_to(socket.parent)
    return link / socket.name


def _private_folder(shared: Path = Path("/tmp")) -> Path:
    folder = shared / f"stepwell-{os.getuid()}"
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    found = folder.lstat()
    if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077:
        return folder
    # Somebody else took the name, and could point a link in there at a socket of theirs.
    return _random_folder(shared)


@cache
def _random_folder(shared: Path) -> Path:
    return Path(tempfile.mkdtemp(prefix="stepwell-", dir=shared))
