"""Saving a local folder as a listing, and making it match one.

docs/guides/files.md says what becomes of links, special files and odd names.
"""

import errno
import fcntl
import os
import posixpath
import signal
import stat
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Literal

import structlog

from stepwell.blobs import untrusted
from stepwell.blobs.listing import (
    FOLDER,
    Difference,
    Listing,
    Node,
    check_length,
    check_room,
    difference,
    is_utf8,
)
from stepwell.blobs.store import Blob, Blobs, side_by_side
from stepwell.config.files import FileSettings
from stepwell.core.errors import InvalidInputError

log = structlog.get_logger()

_PREFIXES = {"workspaces": "stepwell-workspaces-", "skills": "stepwell-skills-locked-"}

_Signature = tuple[int, int, int, int]


class LocalFolders:
    """Private folders under the system's temporary one, which are removed together."""

    def __init__(self, settings: FileSettings) -> None:
        self._settings = settings
        self._spare: list[Folder] = []
        self._path, self._lock = locked_folder("workspaces")

    def take(self, listing: Listing, blobs: Blobs) -> "Folder":
        """A folder that holds `listing`, made from a spare one if there is any."""
        try:
            folder = self._spare.pop()
        except IndexError:
            folder = Folder(self._new_path(), self._settings)
        folder.restore(listing, blobs)
        return folder

    def give_back(self, folder: "Folder") -> None:
        """It gets a new path, so that one which a step has kept cannot reach another step."""
        with suppress(FileNotFoundError):
            folder.path = folder.path.rename(self._new_path())
            self._spare.append(folder)

    def close(self) -> None:
        try:
            _remove(self._path)
        finally:
            os.close(self._lock)

    def _new_path(self) -> Path:
        return self._path / uuid.uuid4().hex[:12]


def locked_folder(kind: Literal["workspaces", "skills"]) -> tuple[Path, int]:
    """A new temporary folder, and the descriptor whose lock tells others that it is no orphan."""
    remove_orphans()
    while True:
        path = Path(tempfile.mkdtemp(prefix=_PREFIXES[kind])).resolve()
        with suppress(FileNotFoundError):  # Before it was locked, it looked like an orphan.
            lock = os.open(path, os.O_DIRECTORY)
            fcntl.flock(lock, fcntl.LOCK_EX)
            if path.exists():
                return path, lock
            os.close(lock)


def remove_orphans() -> None:
    """Remove the folders that a killed process of this user has left."""
    temporary = Path(tempfile.gettempdir())
    for path in (path for prefix in _PREFIXES.values() for path in temporary.glob(f"{prefix}*")):
        with suppress(OSError), _descriptor(path) as lock:
            if os.fstat(lock).st_uid == os.geteuid():
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove(path)


def _remove(path: Path) -> None:
    try:
        with _descriptor(path.parent.resolve()) as parent:
            untrusted.remove(path.name, parent)
    except OSError as error:  # Something still writes there. It is an orphan from now on.
        log.warning("a temporary folder is not removed", path=str(path), error=str(error))


@contextmanager
def _descriptor(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class Folder:
    """A folder whose names and links are untrusted. One thread at a time may use this object."""

    def __init__(self, path: Path, settings: FileSettings) -> None:
        self.path, self._settings = path, settings
        self._hashed: dict[str, tuple[_Signature, Node]] = {}
        path.mkdir(mode=0o700)

    def save(self, blobs: Blobs, unfinished: set[str] | None = None) -> Listing:
        """What it holds now. The contents are stored, and only changed files are read.

        Given `unfinished`, it leaves out the files that are being written, and names them there.
        """
        with self._root() as root:
            return self._scan(root, blobs.put, unfinished)

    def changed_from(self, listing: Listing, blobs: Blobs) -> set[str]:
        """The paths at which it differs from `listing`. Nothing is stored."""
        stored, unfinished = dict(self._hashed), set[str]()
        try:
            with self._root() as root:
                present = self._scan(root, blobs.identify, unfinished)
        finally:
            self._hashed = stored
        return difference(listing, present).keys() | unfinished

    def restore(self, listing: Listing, blobs: Blobs) -> None:
        """Make it hold `listing` and nothing else, as a new folder would."""
        with self._root() as root:
            try:
                present = self._scan(root, blobs.identify, drops_oddities=True)
            except InvalidInputError:  # It is past a limit.
                present = {}
                for name in untrusted.names_in(root):
                    untrusted.remove(name, root)
        self.apply(difference(present, listing), blobs)

    def apply(self, changes: Difference, blobs: Blobs) -> None:
        """Change these paths, and leave the others alone."""
        with self._root() as root:
            for path in sorted((path for path in changes if not changes[path]), reverse=True):
                _delete(root, path)
            nodes = {path: node for path, node in sorted(changes.items()) if node}
            for path, node in nodes.items():
                _prepare(root, path, node)
            files = [(path, node) for path, node in nodes.items() if node.kind == "file"]
            written = side_by_side(lambda file: _write(root, *file, blobs), files)
            now = _clock(root)
            for (path, node), found in zip(files, written, strict=True):
                self._note(path, node, found, now)

    @contextmanager
    def _root(self) -> Iterator[int]:
        try:
            with (
                _descriptor(self.path.parent) as parent,
                untrusted.opened_folder(self.path.name, parent) as root,
            ):
                yield root
        except OSError as error:
            raise InvalidInputError(
                f"The workspace's folder cannot be saved or restored: {error}.",
                "Leave the folder itself in place, and check that the worker's TMPDIR has room.",
            ) from None

    def _scan(
        self,
        root: int,
        store: Callable[[IO[bytes], int], Blob],
        unfinished: set[str] | None = None,
        *,
        drops_oddities: bool = False,
    ) -> Listing:
        now, listing, size = _clock(root), {}, 0
        changed: dict[str, int] = {}
        for path, found in _walk(root, "", drops_oddities):
            if isinstance(found, Node):
                listing[path] = found
            else:
                size += found.st_size
                signature, node = self._hashed.get(path, (None, FOLDER))
                if signature == _signature(found):
                    listing[path] = node
                else:
                    changed[path] = found.st_size
            check_room(len(listing) + len(changed), size, self._settings)
        self._hashed = {path: known for path, known in self._hashed.items() if path in listing}
        results = side_by_side(lambda file: _read(root, *file, store, unfinished), changed.items())
        for path, result in zip(changed, results, strict=True):
            if result:
                listing[path] = result[0]
                self._note(path, *result, now)
        return listing

    def _note(self, path: str, node: Node, found: os.stat_result, now: int) -> None:
        """A file that changed in the clock's last tick could change again, and look the same."""
        self._hashed.pop(path, None)
        if found.st_ctime_ns < now and found.st_size == node.size:
            self._hashed[path] = _signature(found), node


def _signature(found: os.stat_result) -> _Signature:
    """No program can set the ctime, and every change of content or mode moves it."""
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _clock(root: int) -> int:
    """The time by the file system's own clock, which is coarser than the system's."""
    os.utime(root)
    return os.fstat(root).st_ctime_ns


def _walk(
    folder: int, prefix: str, drops_oddities: bool
) -> Iterator[tuple[str, Node | os.stat_result]]:
    """The node of each folder and link, and the status of each file.

    Oddities are what a listing cannot hold: special files, and the tie between hard links.
    """
    for given in untrusted.names_in(folder):
        with suppress(FileNotFoundError):
            name = given if is_utf8(given) else _rename(given, folder)
            path, found = prefix + name, os.lstat(name, dir_fd=folder)
            check_length(path)
            if stat.S_ISDIR(found.st_mode):
                yield path, FOLDER
                with untrusted.opened_folder(name, folder) as inner:
                    yield from _walk(inner, f"{path}/", drops_oddities)
            elif stat.S_ISLNK(found.st_mode):
                yield from _link(path, folder)
            elif drops_oddities and (found.st_nlink > 1 or not stat.S_ISREG(found.st_mode)):
                os.unlink(name, dir_fd=folder)
            elif stat.S_ISREG(found.st_mode):
                yield path, found


def _rename(name: str, folder: int) -> str:
    """Spell out the bytes that are not UTF-8, as in `caf%E9.txt`, so that clients can name it."""
    spelled = "".join(each if is_utf8(each) else f"%{ord(each) & 0xFF:02X}" for each in name)
    with suppress(FileNotFoundError):
        while os.lstat(spelled, dir_fd=folder):
            spelled = f"_{spelled}"
    os.rename(name, spelled, src_dir_fd=folder, dst_dir_fd=folder)
    return spelled


def _link(path: str, folder: int) -> Iterator[tuple[str, Node]]:
    """One that could lead outside is removed, before a step's own code follows it."""
    name = posixpath.basename(path)
    try:
        target = os.readlink(name, dir_fd=folder)
    except OSError:  # It is no link any more.
        return
    names = [each for each in target.split("/") if each not in ("", ".")]
    climbs = names.count("..")
    # A `..` after another name could climb from wherever a second link leads.
    stays = climbs <= path.count("/") and ".." not in names[climbs:]
    if stays and not target.startswith("/") and is_utf8(target):
        yield path, Node("link", target)
    else:
        log.warning("removed a link that may lead out of the workspace", path=path)
        os.unlink(name, dir_fd=folder)


def _read(
    root: int,
    path: str,
    size: int,
    store: Callable[[IO[bytes], int], Blob],
    unfinished: set[str] | None,
) -> tuple[Node, os.stat_result] | None:
    """Only the `size` bytes that were counted against the limit. None if it is no file any more."""
    parent, name = posixpath.split(path)
    with (
        suppress(FileNotFoundError),
        untrusted.opened_folder(parent, root) as folder,
        untrusted.opened_file(name, folder) as descriptor,
        open(descriptor, "rb", buffering=0, closefd=False) as file,
    ):
        found = os.fstat(descriptor)
        if unfinished is not None and (found.st_size != size or _has_writer(descriptor)):
            unfinished.add(path)
            return None
        node = Node("file", *store(file, size), bool(found.st_mode & stat.S_IXUSR))
        if unfinished is None or _signature(os.fstat(descriptor)) == _signature(found):
            return node, found
        unfinished.add(path)
    return None


def _has_writer(descriptor: int) -> bool:
    """Whether any process has the file open for writing, in which case Linux grants no lease."""
    if sys.platform == "linux":
        try:
            # An open() in this instant sends a signal, and the default one would end the process.
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except OSError as error:
            return error.errno == errno.EAGAIN
    return False


def _delete(root: int, path: str) -> None:
    """A folder that still holds something stays."""
    parent, name = posixpath.split(path)
    with suppress(FileNotFoundError), untrusted.opened_folder(parent, root) as folder:
        is_folder = stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode)
        try:
            (os.rmdir if is_folder else os.unlink)(name, dir_fd=folder)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:
                raise


def _prepare(root: int, path: str, node: Node) -> None:
    """Make a folder or a link, or else an ordinary file to write to, in place of what is there."""
    parent, name = posixpath.split(path)
    if parent:
        _prepare(root, parent, FOLDER)
    with untrusted.opened_folder(parent, root) as folder:
        with suppress(FileNotFoundError):
            found = os.lstat(name, dir_fd=folder)
            is_own_file = stat.S_ISREG(found.st_mode) and found.st_nlink == 1
            if (
                stat.S_ISDIR(found.st_mode)
                if node == FOLDER
                else is_own_file and node.kind == "file"
            ):
                return
            untrusted.remove(name, folder)
        if node == FOLDER:
            os.mkdir(name, 0o755, dir_fd=folder)
        elif node.kind == "link":
            os.symlink(node.content, name, dir_fd=folder)
        else:
            os.close(os.open(name, os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder))


def _write(root: int, path: str, node: Node, blobs: Blobs) -> os.stat_result:
    """In place, since a step that is replayed may have the file open."""
    parent, name = posixpath.split(path)
    with (
        untrusted.opened_folder(parent, root) as folder,
        untrusted.opened_file(name, folder, os.O_RDWR) as descriptor,
        open(descriptor, "r+b", closefd=False) as file,
    ):
        status = partial(os.fstat, descriptor)
        if status().st_nlink != 1:
            raise FileExistsError(errno.EEXIST, "It became a hard link", path)
        if status().st_size != node.size or blobs.identify(file, node.size).digest != node.content:
            file.seek(0)
            file.writelines(blobs.read(node.content))
            file.truncate()
        os.fchmod(descriptor, 0o755 if node.is_executable else 0o644)
        return status()
