"""JSON Lines and JSON: one section a record."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from stepwell.core.errors import InvalidInputError
from stepwell.core.text import clean_text
from stepwell.memory.knowledge.formats import code
from stepwell.memory.knowledge.formats.plain import read_text, tidy, unfenced
from stepwell.memory.knowledge.sections import Content, Section, within_limits

_BETWEEN_RECORDS = re.compile(r"[\s,\x1e]*")
_LABEL_CHARACTERS = 100
_DECODER = json.JSONDecoder(strict=False, parse_constant=str)


def parse(data: bytes, name: str) -> Content:
    records: Iterator[Any] = _records(unfenced(read_text(data, name)))
    if is_json := name.lower().endswith(".json"):
        records = chain.from_iterable(map(_unwrapped, records))
    fields: list[dict[str, Any]] = []
    try:
        return Content(within_limits(map(_section, _noting(records, fields))), fields=fields)
    except json.JSONDecodeError as error:
        if is_json:
            return code.parse(data, name)  # Many a .json file has comments.
        raise InvalidInputError(
            f"{name} is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}.",
            "Put one JSON value on each line.",
        ) from None


def _records(text: str) -> Iterator[Any]:
    """Values one after another, however they are spread over lines or gathered in an array."""
    position = 0
    while (gap := _BETWEEN_RECORDS.match(text, position)) and gap.end() < len(text):
        value, position = _DECODER.raw_decode(text, gap.end())
        yield from value if _is_batch(value) else [value]


def _unwrapped(value: Any) -> list[Any]:
    """The records of an export such as `{"articles": [...], "count": 2}`, and then the rest."""
    if not isinstance(value, dict):
        return [value]
    rest = {key: item for key, item in value.items() if not _is_batch(item)}
    # A text or an object beside the list says what its items are about, and must stay with them.
    if len(value) - len(rest) != 1 or any(isinstance(it, str | dict) for it in rest.values()):
        return [value]
    return [*next(filter(_is_batch, value.values())), rest]


def _noting(records: Iterator[Any], fields: list[dict[str, Any]]) -> Iterator[Any]:
    """Pass the records on, and note the readers that one gives beside its text, as a dict may."""
    for record in records:
        if isinstance(record, dict) and record.get("readers") is not None:
            fields.append({"readers": record["readers"]})
        yield record


def _is_batch(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _section(record: Any) -> Section:
    text = tidy(clean_text("\n".join(_lines(record, ""))))
    if not isinstance(record, dict):
        return Section(text=text)
    title, metadata = record.get("title"), record.get("metadata")
    return Section(
        text=text,
        heading=" ".join(clean_text(title).split())[:200] if isinstance(title, str) else None,
        metadata=metadata if isinstance(metadata, dict) else {},
    )


def _lines(value: Any, path: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _lines(item, (f"{path}.{key}" if path else key)[-_LABEL_CHARACTERS:])
    elif isinstance(value, list):
        for item in value:
            yield from _lines(item, path)
    elif value is not None and value != "":
        words = value.strip() if isinstance(value, str) else json.dumps(value)
        yield f"{path}: {words}" if path else words
