"""Opening and removing things in a folder that an untrusted program may be changing.

Each function takes one name and the descriptor of its folder, so no link on the way is followed.
"""

import errno
import os
import stat
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_O_PATH = getattr(os, "O_PATH", 0) if Path("/proc/self/fd").is_dir() else 0


@contextmanager
def opened_file(name: str, folder: int, flags: int = os.O_RDONLY) -> Iterator[int]:
    """A regular file's descriptor. Anything else under that name raises `FileNotFoundError`."""
    with _opened(name, folder, flags, stat.S_ISREG) as descriptor:
        yield descriptor


@contextmanager
def opened_folder(path: str, root: int) -> Iterator[int]:
    """The descriptor of a folder below `root`, or of `root` for an empty path."""
    with ExitStack() as stack:
        for name in filter(None, path.split("/")):
            root = stack.enter_context(_opened(name, root, os.O_DIRECTORY, stat.S_ISDIR))
        yield root


@contextmanager
def _opened(name: str, folder: int, flags: int, is_kind: Callable[[int], bool]) -> Iterator[int]:
    """Whatever its mode, since a program may have taken its owner's rights away."""
    gone = FileNotFoundError(errno.ENOENT, "It was replaced", name)
    with ExitStack() as stack:
        if _O_PATH:
            # This pins what has the name without opening it, as a device or a FIFO would notice.
            pinned = os.open(name, _O_PATH | os.O_NOFOLLOW, dir_fd=folder)
            stack.callback(os.close, pinned)
            found, name, no_follow = os.fstat(pinned), f"/proc/self/fd/{pinned}", 0
        else:
            found, no_follow = os.lstat(name, dir_fd=folder), os.O_NOFOLLOW
        if not is_kind(found.st_mode):
            raise gone
        if lacking := _lacking_rights(found):
            mode = stat.S_IMODE(found.st_mode) | lacking
            os.chmod(name, mode, dir_fd=folder, follow_symlinks=not no_follow)
        descriptor = os.open(name, flags | no_follow | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
        stack.callback(os.close, descriptor)
        if not is_kind(os.fstat(descriptor).st_mode):
            raise gone
        yield descriptor


def _lacking_rights(found: os.stat_result) -> int:
    """What the owner needs and lacks. A file with another name may be an outside one, and stays."""
    if stat.S_ISDIR(found.st_mode):
        return 0o700 & ~found.st_mode
    return 0o600 & ~found.st_mode if found.st_nlink == 1 else 0


def names_in(folder: int) -> list[str]:
    return os.listdir(folder)


def remove(name: str, folder: int) -> None:
    """Remove anything, at any depth. Deep folders are moved up, so it needs no recursion."""
    with suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
            return os.unlink(name, dir_fd=folder)
        with opened_folder(name, folder) as top:
            while names := names_in(top):
                for each in names:
                    with suppress(FileNotFoundError):
                        _dissolve(each, top)
        os.rmdir(name, dir_fd=folder)
    return None


def _dissolve(name: str, top: int) -> None:
    if not stat.S_ISDIR(os.lstat(name, dir_fd=top).st_mode):
        return os.unlink(name, dir_fd=top)
    with opened_folder(name, top) as inner:
        for child in names_in(inner):
            with suppress(FileNotFoundError), opened_folder(child, inner):
                pass  # Which makes a folder writable, as moving it requires.
            os.rename(child, uuid.uuid4().hex, src_dir_fd=inner, dst_dir_fd=top)
    return os.rmdir(name, dir_fd=top)
