"""Where blobs are kept. Every call blocks, and raises `UnavailableError` during an outage."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Protocol

from stepwell.core.errors import InvalidInputError, NotFoundError, UnavailableError

CHUNK_BYTES = 1024 * 1024

_CHECK_THE_FOLDER = "Check that the folder exists, is mounted and has room."


class Storage(Protocol):
    """Objects under keys such as `<namespace>/<digest>`."""

    place: str
    """Where it is, without credentials."""

    def write(self, key: str, chunks: Iterable[bytes], size: int) -> None:
        """Store about `size` bytes durably. The object appears whole, or not at all."""

    def read(self, key: str) -> Iterator[bytes]: ...

    def copy(self, source: str, target: str) -> None:
        """Copy an object without moving its bytes through this process."""

    def names(self, namespace: str) -> list[str]: ...

    def drop(self, namespace: str) -> None: ...


class FolderStorage:
    """A folder on this machine, or one that all machines share.

    Object-store libraries have a local backend too, but none of them calls fsync.
    """

    def __init__(self, root: Path, *, is_shared: bool = False) -> None:
        """A shared folder is never created: one that is missing may be a mount that is down."""
        self.place = str(root)
        self._root, self._is_shared = root, is_shared

    def write(self, key: str, chunks: Iterable[bytes], size: int) -> None:
        with self._explained(key):
            target = self._prepared(key)
            draft = target.with_name(f".{uuid.uuid4().hex}")
            try:
                with open(draft, "xb", opener=partial(os.open, mode=0o600)) as file:
                    file.writelines(chunks)
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)
            flush(target.parent)

    def read(self, key: str) -> Iterator[bytes]:
        with self._explained(key, must_exist=True), (self._root / key).open("rb") as file:
            yield from iter(partial(file.read, CHUNK_BYTES), b"")

    def copy(self, source: str, target: str) -> None:
        with self._explained(target):
            path = self._prepared(target)
            with suppress(OSError):  # It is there already, or the file system has no hard links.
                path.hardlink_to(self._root / source)
                return flush(path.parent)
        return self.write(target, self.read(source), 0)

    def names(self, namespace: str) -> list[str]:
        with self._explained(namespace), suppress(FileNotFoundError):
            return [path.name for path in (self._root / namespace).iterdir()]
        return []

    def drop(self, namespace: str) -> None:
        with self._explained(namespace):
            while (self._root / namespace).exists():
                with suppress(FileNotFoundError):  # Another process is deleting it too.
                    shutil.rmtree(self._root / namespace)
                    flush(self._root)

    def _prepared(self, key: str) -> Path:
        target = self._root / key
        for folder in (target.parent,) if self._is_shared else (self._root, target.parent):
            if not folder.is_dir():
                folder.mkdir(mode=0o700, exist_ok=True)
                flush(folder.parent)
        return target

    @contextmanager
    def _explained(self, key: str, *, must_exist: bool = False) -> Iterator[None]:
        """A mount that goes away during a call makes its blobs seem missing, or deleted."""
        try:
            self._require_root()
            try:
                yield
            except FileNotFoundError:
                self._require_root()
                raise
            self._require_root()
        except PermissionError as error:
            raise refused(self.place, error.strerror) from None
        except OSError as error:
            if must_exist and isinstance(error, FileNotFoundError):
                raise missing(self.place, key) from None
            cause = f"The blob store {self.place} failed: {error.strerror}."
            raise UnavailableError(cause, _CHECK_THE_FOLDER) from None

    def _require_root(self) -> None:
        if self._is_shared and not self._root.is_dir():
            raise UnavailableError(f"The blob store {self.place} is no folder.", _CHECK_THE_FOLDER)


def flush(path: Path) -> None:
    """Have a file, or the list of a folder's files, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def missing(place: str, key: str) -> NotFoundError:
    return NotFoundError(
        f"The blob store {place} lacks {key}.",
        "Unless the thread was just deleted or pruned, check that every process has the same "
        "STEPWELL_BLOB_URL, and that nothing else deletes from it.",
    )


def refused(place: str, cause: object) -> InvalidInputError:
    return InvalidInputError(
        f"The blob store {place} refused: {cause}.",
        "Check STEPWELL_BLOB_URL, and that this process may read, write, list and delete there.",
    )
