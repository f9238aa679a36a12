"""The folder in which the embedded services keep their data."""

import hashlib
import os
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import quote

from stepwell.core.errors import InvalidInputError
from stepwell.embedded.files import FOLDER

_SOCKET_PATH_BYTES = 100  # The kernel allows 107 on Linux and 103 on macOS.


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
