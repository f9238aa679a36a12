"""Word documents: paragraphs, lists, tables and notes, under their headings."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import docx
from docx.oxml.ns import qn
from docx.oxml.parser import parse_xml

from stepwell.core.errors import InvalidInputError
from stepwell.core.text import clean_text
from stepwell.memory.knowledge.formats.markdown import split
from stepwell.memory.knowledge.limits import MAX_UNPACKED_BYTES, MB
from stepwell.memory.knowledge.sections import Content, Section

# Word wraps an encrypted document in the container of its older format.
_OLD_CONTAINER = b"\xd0\xcf\x11\xe0"
_FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"
_UNREAD = {_FALLBACK, *map(qn, ("w:del", "w:moveFrom", "w:pPr", "w:rt"))}
_SIGNS = {qn("w:tab"): " ", qn("w:br"): "\n", qn("w:cr"): "\n", qn("w:noBreakHyphen"): "-"}
_WORDS = {qn("w:t"), qn("m:t")}
_NOTES = {"word/footnotes.xml": "Footnotes", "word/endnotes.xml": "Endnotes"}
_LOOKS_LIKE_STRUCTURE = re.compile(r"^(?=#{1,6} |```|~~~|<|[-=]+$)", re.MULTILINE)


def parse(data: bytes, name: str) -> Content:
    if data.startswith(_OLD_CONTAINER):
        raise InvalidInputError(
            f"{name} is encrypted, or in Word's old format. Save it as .docx without a password."
        )
    package = _unpack(data, name)
    document = docx.Document(package)
    levels = {style.style_id: _style_level(style) for style in document.styles}
    sections = split("\n\n".join(_blocks(document.element.body, levels)))
    with zipfile.ZipFile(package) as parts:
        for part, title in _NOTES.items():
            if part in parts.namelist() and (notes := _text(parse_xml(parts.read(part))).strip()):
                sections.append(Section(text=notes, heading=title))
    if not any(section.text for section in sections) and len(document.inline_shapes):
        raise InvalidInputError(
            f"{name} has no text: it is scanned, or only pictures. Run OCR on it first."
        )
    return Content(sections)


def _unpack(data: bytes, name: str) -> io.BytesIO:
    """A copy without the pictures, in which no part is larger than the archive declared."""
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as packed, zipfile.ZipFile(copy, "w") as unpacked:
        sizes = {
            part.filename: part.file_size if part.filename.endswith((".xml", ".rels")) else 0
            for part in packed.infolist()
        }
        if sum(sizes.values()) > MAX_UNPACKED_BYTES:
            raise InvalidInputError(
                f"{name} unpacks past the limit of {MAX_UNPACKED_BYTES // MB} MB. Split it."
            )
        for part, size in sizes.items():
            with packed.open(part) as stream:
                unpacked.writestr(part, stream.read(size))
    return copy


def _style_level(style: Any) -> int | None:
    for _ in range(10):  # Styles inherit, and a damaged file may do so in a circle.
        if style is None:
            break
        if named := re.fullmatch(r"title|heading (\d)", style.name or "", re.IGNORECASE):
            return int(named[1] or 0)
        if level := _outline_level(style.element):
            return level
        style = getattr(style, "base_style", None)
    return None


def _outline_level(element: Any) -> int | None:
    levels = [int(level) + 1 for level in element.xpath("./w:pPr/w:outlineLvl/@w:val")]
    return levels[0] if levels and levels[0] < 10 else None


def _blocks(body: Any, levels: dict[str, int | None]) -> Iterator[str]:
    """The body as Markdown. Below a title, each heading goes one level down."""
    below_title = 0
    for element in _children(body, qn("w:p"), qn("w:tbl")):
        if element.tag == qn("w:tbl"):
            yield _table(element)
        elif text := _text(element).strip():
            level = _outline_level(element) or levels.get(element.style)
            if level is not None:
                below_title |= level == 0
                yield f"{'#' * min(level + below_title, 6)} {' '.join(text.split())}"
            else:
                listed = element.xpath("./w:pPr/w:numPr") or (element.style or "").startswith(
                    "List"
                )
                yield ("- " if listed else "") + _LOOKS_LIKE_STRUCTURE.sub(r"\\", text)


def _table(table: Any) -> str:
    rows = [
        [" ".join(_text(cell).split()) for cell in _children(row, qn("w:tc"))]
        for row in _children(table, qn("w:tr"))
    ]
    if len(rows) > 1:
        rows.insert(1, ["---"] * len(rows[0]))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def _children(parent: Any, *tags: str) -> Iterator[Any]:
    """Also those inside content controls and tracked insertions, which python-docx passes over."""
    for child in parent:
        if child.tag in tags:
            yield child
        elif child.tag not in _UNREAD:
            yield from _children(child, *tags)


def _text(element: Any) -> str:
    parts = (
        (_text(child) + "\n" if child.tag == qn("w:p") else _SIGNS.get(child.tag, child.text or ""))
        for child in _children(element, qn("w:p"), *_WORDS, *_SIGNS)
    )
    return clean_text("".join(parts))
