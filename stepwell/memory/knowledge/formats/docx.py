"""Word documents: paragraphs, lists, tables and notes, under their headings."""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import docx
from docx.oxml.ns import qn
from docx.oxml.parser import parse_xml

from stepwell.core.errors import InvalidInputError
from stepwell.core.text import clean_text
from stepwell.memory.knowledge.formats.markdown import escaped, in_cell, raised, repeated, split
from stepwell.memory.knowledge.limits import MAX_UNPACKED_BYTES, MB
from stepwell.memory.knowledge.sections import Content, Section

_BULLET = "-"

_ROMAN = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
_LEVELS = 9

# Word wraps an encrypted document in the container of its older format.
_OLD_CONTAINER = b"\xd0\xcf\x11\xe0"
_FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"
_UNREAD = {_FALLBACK, *map(qn, ("w:del", "w:moveFrom", "w:pPr", "w:rt"))}
_SIGNS = {qn("w:tab"): " ", qn("w:br"): "\n", qn("w:cr"): "\n", qn("w:noBreakHyphen"): "-"}
_WORDS = {qn("w:t"), qn("m:t")}
_NOTES = {"word/footnotes.xml": "Footnotes", "word/endnotes.xml": "Endnotes"}
_NUMBERING = "word/numbering.xml"
_BODY_TEXT = 9  # The outline level that is no heading.
_MAX_COLUMNS, _DEEPEST_LIST = 63, 8  # Word's own limits.


class _Level(NamedTuple):
    form: str
    label: str
    start: int


class _Numbering:
    """The numbers of lists and headings. A file holds only the rules for counting them."""

    def __init__(self, rules: Any) -> None:
        """`rules` is the root of `numbering.xml`, or None."""
        shared = {it.get(qn("w:abstractNumId")): it for it in _all(rules, "w:abstractNum")}
        self._lists = {it.get(qn("w:numId")): it for it in _all(rules, "w:num")}
        self._levels = {
            id: {it.get(qn("w:ilvl")): _level(it) for it in _all(rule, "w:lvl")}
            for id, rule in shared.items()
        }
        self._counts: dict[str | None, dict[int, int]] = defaultdict(dict)
        self._begun: set[tuple[str, int]] = set()

    def next_label(self, list_id: str, depth: int) -> str | None:
        """Count a paragraph. Lists with the same rules count on, unless one says to restart."""
        rule = _value_of(self._lists.get(list_id), "w:abstractNumId")
        levels, counts = self._levels.get(rule, {}), self._counts[rule]
        if (level := levels.get(str(depth))) is None or level.form == "none":
            return None
        counts[depth] = counts.get(depth, level.start - 1) + 1
        if (list_id, depth) not in self._begun:
            self._begun.add((list_id, depth))
            for override in _all(self._lists[list_id], "w:lvlOverride"):
                start = _value_of(override, "w:startOverride")
                if start and override.get(qn("w:ilvl")) == str(depth):
                    counts[depth] = int(start)
        for deeper in range(depth + 1, _LEVELS):
            counts.pop(deeper, None)

        def shown(place: re.Match[str]) -> str:
            above = levels.get(str(at := int(place[1]) - 1), level)
            return _written(counts.get(at, above.start), above.form)

        return _BULLET if level.form == "bullet" else re.sub(r"%([1-9])", shown, level.label)


def _value_of(parent: Any, *path: str) -> str | None:
    found = None if parent is None else parent.find("/".join(map(qn, path)))
    return None if found is None else str(found.get(qn("w:val"), "true"))


def _all(parent: Any, tag: str) -> list[Any]:
    return [] if parent is None else list(parent.iterfind(qn(tag)))


def _level(rule: Any) -> _Level:
    label = (_value_of(rule, "w:lvlText") or "")[:40].strip()
    return _Level(_value_of(rule, "w:numFmt") or "", label, int(_value_of(rule, "w:start") or 1))


def _written(number: int, form: str) -> str:
    text = str(number)
    if form.endswith("Letter") and 0 < number <= 26:
        text = chr(ord("a") + number - 1)
    elif form.endswith("Roman") and 0 < number < 40:
        text = "x" * (number // 10) + _ROMAN[number % 10]
    return text.upper() if form.startswith("upper") else text


class _Role(NamedTuple):
    """What a paragraph is, by its own properties or those of its style."""

    outline: str | None = None
    """From 0, and -1 for the title."""
    list_id: str | None = None
    depth: str | None = None
    is_contents: bool = False

    def with_own(self, element: Any) -> "_Role":
        return self._replace(
            outline=_value_of(element, "w:pPr", "w:outlineLvl") or self.outline,
            list_id=_value_of(element, "w:pPr", "w:numPr", "w:numId") or self.list_id,
            depth=_value_of(element, "w:pPr", "w:numPr", "w:ilvl") or self.depth,
        )


def parse(data: bytes, name: str) -> Content:
    if data.startswith(_OLD_CONTAINER):
        raise InvalidInputError(
            f"{name} is encrypted, or in Word's old format.", "Save it as .docx without a password."
        )
    package = _unpack(data, name)
    document = docx.Document(package)
    roles = {style.style_id: _role_of(style) for style in document.styles}
    with zipfile.ZipFile(package) as archive:
        present = {*_NOTES, _NUMBERING}.intersection(archive.namelist())
        parts = {part: parse_xml(archive.read(part)) for part in present}
    blocks = _blocks(document.element.body, roles, _Numbering(parts.get(_NUMBERING)))
    sections = split("\n\n".join(blocks))
    for part, title in _NOTES.items():
        if part in parts and (notes := _text(parts[part]).strip()):
            sections.append(Section(text=notes, heading=title))
    if not any(section.text for section in sections) and len(document.inline_shapes):
        raise InvalidInputError(
            f"{name} has no text: it is scanned, or only pictures.", "Run OCR on it first."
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
                f"{name} unpacks past the limit of {MAX_UNPACKED_BYTES // MB} MB.", "Split it."
            )
        for part, size in sizes.items():
            with packed.open(part) as stream:
                unpacked.writestr(part, stream.read(size))
    return copy


def _role_of(style: Any, ancestors: int = 10) -> _Role:
    """The role that a style gives. Styles inherit, and a damaged file may do so in a circle."""
    base = getattr(style, "base_style", None)
    role = _role_of(base, ancestors - 1) if base is not None and ancestors else _Role()
    name = (style.name or "").lower()
    if role.outline == "-1":  # A subtitle or an author's line only looks like the title.
        role = role._replace(outline=None)
    role = role.with_own(style.element)
    if named := re.fullmatch(r"title|heading (\d)", name):
        role = role._replace(outline=str(int(named[1] or 0) - 1))
    return role._replace(is_contents=bool(re.fullmatch(r"toc (?:\d|heading)", name)))


def _blocks(body: Any, roles: dict[str, _Role], numbering: _Numbering) -> Iterator[str]:
    """The body as Markdown. Below a title, each heading goes one level down."""
    below_title = 0
    for element in _children(body, qn("w:p"), qn("w:tbl")):
        if element.tag == qn("w:tbl"):
            yield _table(element)
            continue
        role = roles.get(element.style, _Role()).with_own(element)
        text, depth = _text(element).strip(), min(int(role.depth or 0), _DEEPEST_LIST)
        if role.is_contents or not text:
            continue
        label = numbering.next_label(role.list_id, depth) if role.list_id else None
        if (outline := int(role.outline or _BODY_TEXT)) < _BODY_TEXT:
            below_title |= outline < 0
            words = [label, *text.split()] if label and label != _BULLET else text.split()
            yield f"{'#' * min(outline + 1 + below_title, 6)} {' '.join(words)}"
        else:
            yield (f"{'   ' * depth}{label} " if label else "") + escaped(text)


def _table(table: Any) -> str:
    """A table as Markdown. Merged cells keep their columns, so each value stays under its name."""
    rows: list[list[str]] = []
    for row in _children(table, qn("w:tr")):
        above = rows[-1] if rows else []
        cells = [""] * _count(_value_of(row, "w:trPr", "w:gridBefore"))
        for cell in _children(row, qn("w:tc")):
            goes_on = _value_of(cell, "w:tcPr", "w:vMerge") not in (None, "restart")
            is_below = goes_on and len(cells) < len(above)
            cells.append(repeated(above[len(cells)]) if is_below else in_cell(_text(cell)))
            cells += [""] * (_count(_value_of(cell, "w:tcPr", "w:gridSpan")) - 1)
        rows.append(cells)
    if len(rows) > 1:
        rows.insert(1, ["---"] * len(rows[0]))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def _count(columns: str | None) -> int:
    return min(int(columns or 0), _MAX_COLUMNS)


def _children(parent: Any, *tags: str) -> Iterator[Any]:
    """The children, with those in content controls and insertions, which python-docx omits."""
    for child in parent:
        if child.tag in tags:
            yield child
        elif child.tag not in _UNREAD:
            yield from _children(child, *tags)


def _text(element: Any) -> str:
    parts = map(_part, _children(element, qn("w:p"), qn("w:r"), *_WORDS, *_SIGNS))
    return clean_text("".join(parts)).replace("~~~~", "")  # Word cuts a run where it likes.


def _part(element: Any) -> str:
    if element.tag == qn("w:p"):
        return _text(element) + "\n"
    if element.tag != qn("w:r"):
        return _SIGNS.get(element.tag, element.text or "")
    text = "" if _is_on(element, "w:vanish") else _text(element)
    if _is_raised(element) and not _is_raised(element.getprevious()):
        text = raised(text)
    is_struck = _is_on(element, "w:strike") or _is_on(element, "w:dstrike")
    return f"~~{text}~~" if is_struck and text else text


def _is_on(run: Any, effect: str) -> bool:
    return _value_of(run, "w:rPr", effect) in ("true", "1", "on")


def _is_raised(run: Any) -> bool:
    return _value_of(run, "w:rPr", "w:vertAlign") == "superscript"
