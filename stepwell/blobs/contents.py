"""What a client gives as the content of a file: bytes, a path, an open file or a stream."""

import io
import os
import stat
import tempfile
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import IO

from stepwell.blobs.listing import Listing, Node, apply, check_listing, check_room, checked_path
from stepwell.blobs.storage import CHUNK_BYTES
from stepwell.blobs.store import Blobs, in_thread
from stepwell.config.files import FileSettings
from stepwell.core.errors import InvalidInputError, NotFoundError, UnavailableError

Content = bytes | os.PathLike[str] | IO[bytes] | AsyncIterable[bytes]


@asynccontextmanager
async def opened(content: object, settings: FileSettings) -> AsyncIterator[tuple[IO[bytes], int]]:
    """A seekable file with the content, and its size. A stream is first copied to one."""
    with ExitStack() as stack:
        try:
            if isinstance(content, os.PathLike):
                content = stack.enter_context(await in_thread(Path(content).open, "rb"))
            if isinstance(content, bytes | bytearray | memoryview):
                file: IO[bytes] = io.BytesIO(content)
            elif isinstance(content, io.BufferedReader) and _is_whole_file(content):
                file = content
            else:
                file = stack.enter_context(tempfile.TemporaryFile())
                async for chunk in _chunks(content):
                    check_room(1, file.tell() + len(chunk), settings)
                    await in_thread(_spool, file, chunk)
        except OSError as error:
            if error.filename is None:  # It is the stream's own.
                raise
            raise NotFoundError(
                f"Cannot read {error.filename!r}: {error.strerror}.", "Check the path."
            ) from None
        size = file.seek(0, os.SEEK_END)
        check_room(1, size, settings)
        yield file, size


def _spool(file: IO[bytes], chunk: bytes) -> None:
    try:
        file.write(chunk)
    except OSError as error:
        raise UnavailableError(
            f"The temporary folder cannot hold the file: {error.strerror}.",
            "Make room there, or set TMPDIR to a larger one.",
        ) from None


def _is_whole_file(file: io.BufferedReader) -> bool:
    is_regular = isinstance(file.raw, io.FileIO) and stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    return is_regular and file.tell() == 0


async def _chunks(content: object) -> AsyncIterator[bytes]:
    if isinstance(content, AsyncIterable):
        async for chunk in content:
            yield _checked(chunk)
    elif read := getattr(content, "read", None):
        while chunk := _checked(await in_thread(read, CHUNK_BYTES)):
            yield chunk
    else:
        yield _checked(content)


def _checked(chunk: object) -> bytes:
    if not isinstance(chunk, bytes | bytearray | memoryview):
        raise InvalidInputError(
            f"The content of a file cannot be a {type(chunk).__name__}.",
            "Give bytes, a pathlib.Path, a file opened with 'rb', or an async iterator of bytes.",
        )
    return bytes(chunk)


def checked_files(files: object, settings: FileSettings) -> dict[str, object]:
    """The contents by their tidied paths, none of which is another or lies inside another."""
    if not isinstance(files, Mapping):
        raise InvalidInputError(f"files is {files!r:.80}.", "Give a dict from paths to contents.")
    check_room(len(files), 0, settings)
    tidied = {checked_path(path): content for path, content in files.items()}
    listing: Listing = {}
    apply(listing, dict.fromkeys(tidied, Node("file")))
    if len(tidied) < len(files) or any(listing[path].kind != "file" for path in tidied):
        raise InvalidInputError(
            "Two of the files have the same path, or one is the folder of another.", "Rename one."
        )
    check_listing(listing, settings)
    return tidied


async def store_all(files: dict[str, object], blobs: Blobs, settings: FileSettings) -> Listing:
    """Store what `checked_files` gave. The result lists no folders."""
    nodes: Listing = {}
    total = 0
    for path, content in files.items():
        async with opened(content, settings) as (file, size):
            check_room(len(files), total := total + size, settings)
            nodes[path] = Node("file", *await in_thread(blobs.put, file, size))
    return nodes
