"""Files with holes. Qdrant reserves hundreds of megabytes that way, and fills little of it."""

import errno
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

Extent = tuple[int, int]  # An offset and a length.
Block = tuple[int, bytes]  # An offset and what stands there.

_BLOCK_BYTES = 1 << 20


def extents(path: Path) -> list[Extent]:
    """The parts of a file that are not holes."""
    found: list[Extent] = []
    end = 0
    with path.open("rb", buffering=0) as file:
        while True:
            try:
                start = file.seek(end, os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:  # Only a hole is left.
                    return found
                raise
            end = file.seek(start, os.SEEK_HOLE)
            found.append((start, end - start))


def blocks(content: IO[bytes], parts: Iterable[Extent]) -> Iterator[Block]:
    for start, length in parts:
        for offset in range(start, start + length, _BLOCK_BYTES):
            content.seek(offset)
            yield offset, content.read(min(_BLOCK_BYTES, start + length - offset))


def write(path: Path, size: int, content: Iterable[Block]) -> None:
    with path.open("wb") as file:
        file.truncate(size)
        for offset, block in content:
            file.seek(offset)
            file.write(block)


def copy(source: str, target: str) -> None:
    path = Path(source)
    with path.open("rb") as content:
        write(Path(target), path.stat().st_size, blocks(content, extents(path)))
