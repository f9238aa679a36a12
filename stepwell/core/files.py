"""Reading and writing a file that a user names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stepwell.core.errors import InvalidInputError, NotFoundError
from stepwell.core.text import decode_text


def read_at_most(path: str | os.PathLike[str], limit: int, remedy: str = "Split it.") -> bytes:
    """The file's bytes. It may be a pipe or a device, which has no size and perhaps no end."""
    name = _name_of(path)
    try:
        with Path(path).open("rb") as file:
            data = None if os.fstat(file.fileno()).st_size > limit else file.read(limit + 1)
    except OSError as error:
        raise NotFoundError(f"Cannot read {name}: {error.strerror}.", "Check the path.") from None
    if data is None or len(data) > limit:
        raise InvalidInputError(f"{name} is past the limit of {limit:,} bytes.", remedy)
    return data


@contextmanager
def writing(path: Path, remedy: str = "Check the path.") -> Iterator[None]:
    """Raise a failure of the system inside the block as our error, which names `path`."""
    try:
        yield
    except OSError as error:
        cause = f"Cannot write {_name_of(path)}: {error.strerror or error}."
        raise InvalidInputError(cause, remedy) from None


def placed_lines(data: bytes, name: str) -> Iterator[tuple[str, str]]:
    """Each line of JSON Lines that is not blank, with its place for an error to name."""
    # Not `splitlines`, which also breaks at characters that JSON allows inside a text.
    for number, line in enumerate(decode_text(data, name).split("\n"), 1):
        if line.strip():
            yield line, f"{name}, line {number}"


def _name_of(path: str | os.PathLike[str]) -> str:
    return os.fspath(path).encode(errors="backslashreplace").decode()
