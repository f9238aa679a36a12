"""A document as every format yields it: runs of text, each under one heading, on one page."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

HEADING_SEPARATOR = " > "


class Section(BaseModel):
    text: str
    heading: str | None = None
    page: int | None = None
    metadata: dict[str, Any] = {}


@dataclass(slots=True)
class Content:
    sections: list[Section]
    metadata: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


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
