"""A document as every format yields it: runs of text, each under one heading, on one page."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from stepwell.memory.knowledge.limits import MAX_SECTIONS, MAX_TEXT_BYTES, TOO_MUCH_TEXT, LimitError

HEADING_SEPARATOR = " > "


class Section(BaseModel):
    text: str
    heading: str | None = None
    page: int | None = None
    metadata: dict[str, Any] = {}
    is_markdown: bool = False


def within_limits(sections: Iterable[Section]) -> list[Section]:
    """The sections that hold text. It stops at the first one too many, so pass them lazily."""
    kept = []
    size = 0
    for section in sections:
        if section.text.strip():
            kept.append(section)
            size += len(to_json((section.text, section.heading, section.metadata)))
            if len(kept) > MAX_SECTIONS:
                raise LimitError(f"more than {MAX_SECTIONS:,} rows or headings")
            if size > MAX_TEXT_BYTES:
                raise LimitError(TOO_MUCH_TEXT)
    return kept


@dataclass(slots=True)
class Content:
    sections: list[Section]
    metadata: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    guessed_encoding: str | None = None
    fields: list[dict[str, Any]] = field(default_factory=list)
    """What is no metadata, and may yet name its readers."""


class Outline:
    """The headings that stand above the current place in a document."""

    def __init__(self) -> None:
        self._titles: dict[int, str] = {}

    def enter(self, level: int, title: str) -> None:
        self._titles = {above: text for above, text in self._titles.items() if above < level}
        self._titles[level] = " ".join(title.split())[:200]

    @property
    def heading(self) -> str | None:
        return HEADING_SEPARATOR.join(filter(None, self._titles.values())) or None
