"""Reading training data: JSON Lines, one record a line."""

import json
from pathlib import Path
from typing import ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from stepwell.core.errors import InvalidInputError, NotFoundError
from stepwell.core.text import decode_text

MAX_BYTES = 64 * 2**20


class Line(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    example: ClassVar[str]
    """A sound line, for errors to show."""


L = TypeVar("L", bound=Line)


def read_lines(path: Path, kind: type[L]) -> list[L]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise NotFoundError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > MAX_BYTES:
        raise InvalidInputError(f"{path} is past the limit of {MAX_BYTES:,} bytes. Take a sample.")
    # Not `splitlines`, which also breaks at characters that JSON allows inside a text.
    lines = enumerate(decode_text(data, str(path)).split("\n"), 1)
    return [_parse(line, kind, f"{path}, line {number}") for number, line in lines if line.strip()]


def _parse(line: str, kind: type[L], place: str) -> L:
    try:
        record = json.loads(line)
        json.dumps(record, ensure_ascii=False).encode()
        return kind.model_validate(record)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        fault = f"{field:.80}: " * bool(field) + first["msg"].removeprefix("Value error, ")
    except UnicodeEncodeError:
        fault = "it holds half of a surrogate pair"
    except (ValueError, RecursionError):
        fault = "it is not JSON"
    raise InvalidInputError(f"{place}: {fault}. Write each line like {kind.example}")
