"""Reading training data: JSON Lines, one record a line."""

import json
from pathlib import Path
from typing import ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from stepwell.core.errors import InvalidInputError, reason
from stepwell.core.files import placed_lines, read_at_most

MAX_BYTES = 64 * 2**20


class Line(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    example: ClassVar[str]
    """A sound line, for errors to show."""


L = TypeVar("L", bound=Line)


def read_lines(path: Path, kind: type[L]) -> list[L]:
    data = read_at_most(path, MAX_BYTES, "Take a sample.")
    return [_parse(line, kind, place) for line, place in placed_lines(data, str(path))]


def _parse(line: str, kind: type[L], place: str) -> L:
    try:
        record = json.loads(line)
        json.dumps(record, ensure_ascii=False).encode()
        return kind.model_validate(record)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        fault = f"{field:.80}: " * bool(field) + reason(first)
    except UnicodeEncodeError:
        fault = "it holds half of a surrogate pair"
    except (ValueError, RecursionError):
        fault = "it is not JSON"
    raise InvalidInputError(f"{place}: {fault}.", f"Write each line like {kind.example}")
