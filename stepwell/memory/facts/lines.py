"""Memories as JSON Lines."""

import json
import os
from collections.abc import AsyncIterator
from pathlib import Path
from tempfile import NamedTemporaryFile

from stepwell.core.errors import InvalidInputError
from stepwell.core.text import decode_text
from stepwell.memory.facts.messages import Record

MAX_FILE_BYTES = 2**30


async def write_lines(path: Path, records: AsyncIterator[Record]) -> int:
    """The file appears whole or not at all, and only its owner can read it."""
    count = 0
    try:
        if path.exists() and not path.is_file():
            raise InvalidInputError(f"{path} is not a file. Name one, such as memories.jsonl.")
        target = Path(os.path.realpath(path))  # A link stays a link.
        with NamedTemporaryFile("w", dir=target.parent, delete=False) as draft:
            try:
                async for record in records:
                    # As ASCII, which no editor or importer can recompose or misread.
                    draft.write(json.dumps(record.model_dump(mode="json")) + "\n")
                    count += 1
                draft.flush()
                os.fsync(draft.fileno())
                Path(draft.name).replace(target)
            finally:
                Path(draft.name).unlink(missing_ok=True)
    except OSError as error:
        raise InvalidInputError(f"Cannot write {path}: {error.strerror}. Check the path.") from None
    return count


def read_lines(path: Path) -> list[Record]:
    """Every line is checked before any is used."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InvalidInputError(f"{path} is over 1 GiB. Split it, and import each part.")
        text = decode_text(path.read_bytes(), str(path))
    except OSError as error:
        raise InvalidInputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                records.append(_record(line))
        except (ValueError, RecursionError) as error:
            raise InvalidInputError(
                f"{path}, line {number}: {str(error).rstrip('.')}. Nothing was imported; "
                "correct the line and import the file again."
            ) from None
    return records


def _record(line: str) -> Record:
    fields = json.loads(line)
    if not isinstance(fields, dict):
        raise ValueError('a line must be an object, as in {"user": "u1", "text": "Likes tea"}')
    fields.pop("score", None)  # What `recall --json` prints can be imported too.
    return Record.of(**fields)
