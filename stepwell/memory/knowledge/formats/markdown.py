"""Markdown, which HTML and DOCX also become on their way in."""

import re
from typing import Any

import yaml
from markdown_it import MarkdownIt
from pydantic_core import to_jsonable_python

from stepwell.memory.knowledge.formats.plain import read_text, tidy
from stepwell.memory.knowledge.sections import Content, Outline, Section

_FRONT_MATTER = re.compile(r"---\n(.{1,8000}?)\n(?:---|\.\.\.)(?:\n|\Z)", re.DOTALL)
_BLOCKS = MarkdownIt("commonmark").enable("table").disable("inline")


def parse(data: bytes, name: str) -> Content:
    text = tidy(read_text(data, name))
    front = _FRONT_MATTER.match(text)
    metadata = _fields(front[1]) if front else None
    if front is None or metadata is None:
        return Content(split(text))
    title = metadata.get("title")
    return Content(split(text[front.end() :], title if isinstance(title, str) else None), metadata)


def split(text: str, title: str | None = None) -> list[Section]:
    """One section a heading. A heading with nothing under it joins the next section."""
    text = tidy(text)
    lines = text.split("\n")
    tokens = _BLOCKS.parse(text)
    headings = [
        (token.map, int(token.tag[1]), tokens[position + 1].content)
        for position, token in enumerate(tokens)
        if token.type == "heading_open" and token.level == 0 and token.map
    ]
    outline = Outline()
    if title and all(level > 1 for _, level, _ in headings):
        outline.enter(0, title)
    sections = []
    start = body = 0
    for (first, after), level, words in headings:
        if any(lines[body:first]):
            sections.append(_section(lines[start:first], outline))
            start = first
        outline.enter(level, words)
        body = after
    return [*sections, _section(lines[start:], outline)]


def _section(lines: list[str], outline: Outline) -> Section:
    return Section(text="\n".join(lines).strip("\n"), heading=outline.heading, is_markdown=True)


def _fields(front_matter: str) -> dict[str, Any] | None:
    """The fields, or None where the lines are no front matter and so stay part of the text."""
    try:
        # Aliases can unfold a few lines into gigabytes.
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(front_matter)):
            return None
        fields = to_jsonable_python(yaml.safe_load(front_matter), inf_nan_mode="strings")
    except (yaml.YAMLError, ValueError):
        return None
    return fields if isinstance(fields, dict) else None
