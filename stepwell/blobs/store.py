"""The blob store. Its calls block, so async callers go through `in_thread`."""

import asyncio
import contextvars
import os
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import IO, NamedTuple, Self, TypeVar, TypeVarTuple

import structlog

from stepwell.blobs.sealing import Sealer
from stepwell.blobs.storage import CHUNK_BYTES, FolderStorage, Storage
from stepwell.config.files import blob_folder
from stepwell.config.settings import Settings
from stepwell.core.errors import ConflictError, InvalidInputError, UnavailableError

log = structlog.get_logger()

T = TypeVar("T")
U = TypeVar("U")
Arguments = TypeVarTuple("Arguments")

EMBEDDED_FOLDER = "blobs"
NO_STORE = (
    "Files need a blob store that every worker reaches, and with an outside Redis there is none by "
    "default.",
    "Set STEPWELL_BLOB_URL, on every client, server and worker, to a shared folder (file:///path) "
    "or a bucket (s3://bucket/prefix).",
)
"""A cause and its remedy."""

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 2
_TRANSFERS_AT_ONCE = 8
# Not a loop's own pool, which threads that wait out an outage would use up.
_threads = ThreadPoolExecutor(64, "blobs")


class NoBlobStoreError(InvalidInputError):
    """The deployment has no place for files."""


@dataclass(frozen=True)
class BlobStore:
    storage: Storage
    sealer: Sealer

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(_storage(settings), Sealer(settings.encryption_key))


def has_store(settings: Settings) -> bool:
    return bool(settings.blob_url or not settings.redis_url)


def _storage(settings: Settings) -> Storage:
    url = settings.blob_url
    if not has_store(settings):
        raise NoBlobStoreError(*NO_STORE)
    if url is None:
        return FolderStorage(settings.home.absolute() / EMBEDDED_FOLDER)
    if folder := blob_folder(url):
        return FolderStorage(folder, is_shared=True)
    from stepwell.blobs.s3 import S3Storage

    return S3Storage(url)


class Blob(NamedTuple):
    digest: str
    size: int


@dataclass(frozen=True)
class Blobs:
    """One namespace of the store. Each thread has its own, so deleting it deletes a prefix."""

    store: BlobStore
    namespace: str
    patience: float = 0
    """For how many seconds a call waits out an outage."""
    abandoned: threading.Event = field(default_factory=threading.Event)
    """Once it is set, no call waits any longer."""
    known: set[str] = field(default_factory=set)
    """The digests that are known to be stored, and so are not sent again."""

    def identify(self, file: IO[bytes], size: int) -> Blob:
        """The blob that the first `size` bytes of a seekable file would be."""
        digest, found = self.store.sealer.digest(), 0
        for chunk in _chunks(file, size):
            digest.update(chunk)
            found += len(chunk)
        return Blob(str(digest), found)

    def put(self, file: IO[bytes], size: int) -> Blob:
        """Store the first `size` bytes of a seekable file."""
        try:
            return self._put(file, self.identify(file, size))
        except ConflictError:
            with tempfile.TemporaryFile() as still:
                still.writelines(_chunks(file, size))
                return self._put(still, self.identify(still, size))

    def _put(self, file: IO[bytes], blob: Blob) -> Blob:
        def content() -> Iterator[bytes]:
            digest = self.store.sealer.digest()
            for chunk in _chunks(file, blob.size):
                digest.update(chunk)
                yield chunk
            if str(digest) != blob.digest:
                raise ConflictError("The file changed while it was stored.")

        def write() -> None:
            sealed = self.store.sealer.seal(blob.digest, content())
            self.store.storage.write(self._key(blob.digest), sealed, blob.size)

        if blob.digest not in self.known:
            self._patiently(write)
            self.known.add(blob.digest)
        return blob

    def read(self, digest: str) -> Iterator[bytes]:
        """A blob's content in chunks. After an outage it goes on where it stopped."""
        given, pauses = 0, self._pauses()
        while True:
            try:
                stored = self.store.storage.read(self._key(digest))
                for number, chunk in enumerate(self.store.sealer.open(digest, stored)):
                    if number == given:
                        given, pauses = given + 1, self._pauses()
                        yield chunk
                return
            except UnavailableError as error:
                self._wait(pauses, error)

    def put_named(self, name: str, file: IO[bytes]) -> None:
        """Store a seekable file as it is, for a caller that seals and checks its own content."""
        size = file.seek(0, os.SEEK_END)
        self._patiently(
            lambda: self.store.storage.write(self._key(name), _chunks(file, size), size)
        )

    def get_named(self, name: str, file: IO[bytes]) -> None:
        """Fill a seekable file with what `put_named` stored, and rewind it."""

        def download() -> None:
            file.truncate(file.seek(0))
            for chunk in self.store.storage.read(self._key(name)):
                file.write(chunk)

        self._patiently(download)
        file.seek(0)

    def copy_from(self, namespace: str, digests: Iterable[str]) -> None:
        def copy(digest: str) -> None:
            self._patiently(self.store.storage.copy, f"{namespace}/{digest}", self._key(digest))
            self.known.add(digest)

        side_by_side(copy, set(digests) - self.known)

    def stored(self) -> set[str]:
        """The names of all that the namespace holds, whether or not a listing has it."""
        return set(self._patiently(self.store.storage.names, self.namespace))

    def drop(self) -> None:
        self._patiently(self.store.storage.drop, self.namespace)
        self.known.clear()

    def _key(self, digest: str) -> str:
        return f"{self.namespace}/{digest}"

    def _patiently(self, call: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        pauses = self._pauses()
        while True:
            try:
                return call(*arguments)
            except UnavailableError as error:
                self._wait(pauses, error)

    def _pauses(self) -> Iterator[float]:
        give_up, pause = time.monotonic() + self.patience, _FIRST_PAUSE_SECONDS
        while time.monotonic() < give_up:
            yield pause
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)

    def _wait(self, pauses: Iterator[float], error: UnavailableError) -> None:
        pause = next(pauses, None)
        if pause == _FIRST_PAUSE_SECONDS:
            log.warning("waiting for the blob store", error=error.cause)
        if pause is None or self.abandoned.wait(pause):
            raise error


def no_blobs(namespace: str) -> Blobs:
    """For a caller that has no store."""
    raise NoBlobStoreError(*NO_STORE)


def _chunks(file: IO[bytes], size: int) -> Iterator[bytes]:
    try:
        file.seek(0)
        while size and (chunk := file.read(min(size, CHUNK_BYTES))):
            size -= len(chunk)
            yield chunk
    except OSError as error:  # Or it would pass for an outage of the store.
        raise InvalidInputError(f"A file cannot be read: {error.strerror or error}.") from None


def side_by_side(transfer: Callable[[T], U], items: Collection[T]) -> list[U]:
    """Make several transfers at once, since each mostly waits for a disk or a network."""
    if len(items) <= 1:
        return list(map(transfer, items))
    with ThreadPoolExecutor(_TRANSFERS_AT_ONCE, "transfer") as pool:
        return list(pool.map(transfer, items))


def begin_in_thread(call: Callable[[*Arguments], T], *arguments: *Arguments) -> Future[T]:
    context = contextvars.copy_context()
    return _threads.submit(lambda: context.run(call, *arguments))


async def in_thread(call: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    return await asyncio.wrap_future(begin_in_thread(call, *arguments))
