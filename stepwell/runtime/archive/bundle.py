"""The stored form of keys that have left Redis: gzip around RESP, the framing of Redis itself.

The first array names the format, and each of the others is a page of one key. Values are as Redis
had them, so what was encrypted there is encrypted here.
"""

import gzip
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NamedTuple

import hiredis

from stepwell.blobs.storage import CHUNK_BYTES
from stepwell.blobs.store import Blobs, NoBlobStoreError
from stepwell.core.errors import InvalidInputError, NotFoundError

NAME = "bundle.gz"
"""That of a bundle's blob, which is alone in its namespace."""

_HEADER = [b"stepwell archive", b"1"]
_COMPRESSION = 1
_ITEMS_A_PAGE = 1000
"""Even, so that pairs stay together, and fewer than Lua can pass to a command."""

_pack: Callable[[Any], bytes] = hiredis.pack_command  # Its stub allows one argument.


class Page(NamedTuple):
    part: str
    """The key's name, without that of its owner."""
    kind: str
    size: int
    """How many members the whole key has."""
    items: list[bytes]

    def pairs(self) -> Iterator[tuple[bytes, bytes]]:
        return zip(self.items[::2], self.items[1::2], strict=True)


class MissingBundleError(InvalidInputError):
    """No `NotFoundError`, which a caller could take for a run or a thread that was deleted."""


class Writer(ExitStack):
    """Its methods block."""

    def __init__(self) -> None:
        super().__init__()
        self._file = self.enter_context(SpooledTemporaryFile(CHUNK_BYTES))  # noqa: SIM115
        self._stream = self.enter_context(gzip.GzipFile("", "wb", _COMPRESSION, self._file, 0))
        self._stream.write(_pack(tuple(_HEADER)))

    def add(self, pages: Iterable[Page]) -> None:
        for page in pages:
            for at in range(0, len(page.items), _ITEMS_A_PAGE):
                self._stream.write(_pack((*page[:3], *page.items[at : at + _ITEMS_A_PAGE])))

    def store(self, blobs: Blobs, last_pages: Iterable[Page]) -> None:
        self.add(last_pages)
        self._stream.close()
        blobs.put_named(NAME, self._file)


@contextmanager
def while_awaited(blobs: Callable[[str], Blobs]) -> Iterator[Callable[[str], Blobs]]:
    """The same blobs, whose threads stop waiting out an outage once the caller has left."""
    abandoned = threading.Event()
    try:
        yield lambda namespace: replace(blobs(namespace), abandoned=abandoned)
    finally:
        abandoned.set()


@contextmanager
def opened(blobs: Callable[[str], Blobs], namespace: str, subject: str) -> Iterator[Iterator[Page]]:
    """Download a bundle. This blocks, and so does reading its pages.

    `subject` begins the message of an error. Damage is certain to show only at the last page.
    """
    with SpooledTemporaryFile(CHUNK_BYTES) as file:
        try:
            blobs(namespace).get_named(NAME, file)
        except NoBlobStoreError:
            raise NoBlobStoreError(
                f"{subject}, and this process has none.",
                "Set STEPWELL_BLOB_URL as the workers have it.",
            ) from None
        except NotFoundError as error:
            raise MissingBundleError(f"{subject}. {error.cause}", error.remedy) from None
        yield _pages(file, namespace)


def _pages(file: IO[bytes], namespace: str) -> Iterator[Page]:
    try:
        arrays = _arrays(file)
        if next(arrays, None) != _HEADER:
            raise InvalidInputError(
                f"The blob {namespace}/{NAME} is in no format that this Stepwell reads.",
                "If a newer Stepwell wrote it, upgrade this one.",
            )
        for part, kind, size, *items in arrays:
            yield Page(part.decode(), kind.decode(), int(size), items)
    except (gzip.BadGzipFile, zlib.error, EOFError, hiredis.ProtocolError) as error:
        raise damaged(namespace, str(error)) from None


def damaged(namespace: str, cause: str) -> InvalidInputError:
    return InvalidInputError(
        f"The blob {namespace}/{NAME} is damaged: {cause}.", "Restore it from a backup."
    )


def _arrays(file: IO[bytes]) -> Iterator[Any]:
    reader = hiredis.Reader()
    with gzip.GzipFile(mode="rb", fileobj=file) as stream:
        chunk = stream.read(CHUNK_BYTES)
        while chunk:
            reader.feed(chunk)
            chunk = stream.read(CHUNK_BYTES)  # Ahead, so a small one is checked before it is used.
            yield from iter(reader.gets, False)
