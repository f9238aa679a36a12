"""The stored form of a run's or a thread's keys: gzip around RESP, the framing of Redis itself.

The first array names the format, and each of the others is a page of one key. Values are as Redis
had them, so what was encrypted there is encrypted here.
"""

import gzip
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, NamedTuple

import hiredis

from stepwell.blobs.storage import CHUNK_BYTES
from stepwell.core.errors import InvalidInputError

NAME = "history.gz"
"""That of a bundle's blob, which is alone in its namespace."""

_HEADER = [b"stepwell archive", b"1"]
_COMPRESSION = 3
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


class Writer:
    def __init__(self, file: IO[bytes]) -> None:
        self._stream = gzip.GzipFile("", "wb", _COMPRESSION, file, mtime=0)
        self._stream.write(_pack(tuple(_HEADER)))

    def add(self, pages: Iterable[Page]) -> None:
        for page in pages:
            for at in range(0, len(page.items), _ITEMS_A_PAGE):
                self._stream.write(_pack((*page[:3], *page.items[at : at + _ITEMS_A_PAGE])))

    def close(self) -> None:
        self._stream.close()


def pages(file: IO[bytes], namespace: str) -> Iterator[Page]:
    """Damage is certain to show only once all have been read."""
    try:
        arrays = _arrays(file)
        if next(arrays, None) != _HEADER:
            raise InvalidInputError(
                f"The archive's {namespace}/{NAME} is in no format that this Stepwell reads.",
                "If a newer Stepwell wrote it, upgrade this one.",
            )
        for part, kind, size, *items in arrays:
            yield Page(part.decode(), kind.decode(), int(size), items)
    except (gzip.BadGzipFile, zlib.error, EOFError, hiredis.ProtocolError) as error:
        raise damaged(namespace, str(error)) from None


def damaged(namespace: str, cause: str) -> InvalidInputError:
    return InvalidInputError(
        f"The archive's {namespace}/{NAME} is damaged: {cause}.", "Restore it from a backup."
    )


def _arrays(file: IO[bytes]) -> Iterator[Any]:
    reader = hiredis.Reader()
    with gzip.GzipFile(mode="rb", fileobj=file) as stream:
        chunk = stream.read(CHUNK_BYTES)
        while chunk:
            reader.feed(chunk)
            chunk = stream.read(CHUNK_BYTES)  # Ahead, so a small one is checked before it is used.
            yield from iter(reader.gets, False)
