"""PDF: the text of each page, under the headings of its bookmarks."""

import io
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import pypdf
from pypdf.errors import LimitReachedError

from stepwell.core.errors import InvalidInputError
from stepwell.core.text import clean_text
from stepwell.memory.knowledge.formats.plain import tidy
from stepwell.memory.knowledge.limits import MAX_PAGE_BYTES, MAX_PAGES, MAX_UNPACKED_BYTES, MB
from stepwell.memory.knowledge.sections import Content, Outline, Section

Bookmark = tuple[int, str]

_LIGATURES = str.maketrans({"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl"})
# A font that does not say which characters it draws gives these. To us it is as good as a scan.
_NO_CHARACTER = re.compile(r"[\x01-\x08\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd]")
_AT_MOST_A_PAGE_NUMBER = re.compile(r"\s*(?:\d{1,4}\s*)?")
_OCR = "Run OCR on it first, with ocrmypdf for example."
# A scanner may stamp a page with its number or a date, but with no more than that.
_STAMP_CHARACTERS = 20

# pypdf logs each flaw that it repairs. Those that it cannot repair are reported as errors.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


def parse(data: bytes, name: str) -> Content:
    try:
        with pypdf.apply_configuration(zlib_maximum_output_length=MAX_UNPACKED_BYTES):
            return _read(pypdf.PdfReader(io.BytesIO(data)), name)
    except LimitReachedError as error:
        raise _too_large(name) from error


def _read(reader: pypdf.PdfReader, name: str) -> Content:
    if reader.is_encrypted and not reader.decrypt(""):
        raise InvalidInputError(f"{name} is encrypted.", "Save a copy without its password.")
    _check_size(reader, name)
    bookmarks = defaultdict(list)
    for page_index, bookmark in _bookmarks(reader, reader.outline, level=1):
        bookmarks[page_index].append(bookmark)
    outline = Outline()
    sections: list[Section] = []
    scanned = []
    for index, page in enumerate(reader.pages):
        text = tidy(clean_text(page.extract_text().translate(_LIGATURES)))
        if 3 * len(_NO_CHARACTER.findall(text)) > len(text):
            text = ""
            scanned.append(index + 1)
        elif len(text) <= _STAMP_CHARACTERS and len(page.images):
            scanned.append(index + 1)
        sections += _sections(text, index + 1, bookmarks[index], outline)
    if all(section.page in scanned for section in sections):
        raise InvalidInputError(f"{name} has no text: it is scanned, or only pictures.", _OCR)
    pages = ", ".join(map(str, scanned))
    notes = [f"{name} has scanned pages, which were not read: {pages}. {_OCR}"] if scanned else []
    return Content(sections, notes=notes)


def _check_size(reader: pypdf.PdfReader, name: str) -> None:
    if len(reader.pages) > MAX_PAGES:
        raise InvalidInputError(f"{name} has more than {MAX_PAGES:,} pages.", "Split it.")
    total = 0
    for page in reader.pages:
        contents = page.get_contents()
        size = 0 if contents is None else len(contents.get_data())
        total += size
        if size > MAX_PAGE_BYTES or total > MAX_UNPACKED_BYTES:
            raise _too_large(name)


def _too_large(name: str) -> InvalidInputError:
    return InvalidInputError(
        f"{name} unpacks past the limit of {MAX_UNPACKED_BYTES // MB} MB, or "
        f"{MAX_PAGE_BYTES // MB} MB a page.",
        "Split it, or export its text.",
    )


def _bookmarks(
    reader: pypdf.PdfReader, entries: list[Any], level: int
) -> Iterator[tuple[int | None, Bookmark]]:
    for entry in entries:
        if isinstance(entry, list):
            yield from _bookmarks(reader, entry, level + 1)
        else:
            yield reader.get_destination_page_number(entry), (level, clean_text(entry.title or ""))


def _sections(
    text: str, page: int, bookmarks: list[Bookmark], outline: Outline
) -> Iterator[Section]:
    """Cut a page at the lines that its bookmarks name. A bare heading joins the next section."""
    starts = _past_contents(text, [title for _, title in bookmarks])
    begin = body = 0
    for (level, title), (start, end) in zip(bookmarks, starts, strict=True):
        if not _AT_MOST_A_PAGE_NUMBER.fullmatch(text, body, start):
            yield Section(text=text[begin:start].strip(), heading=outline.heading, page=page)
            begin = start
        outline.enter(level, title)
        body = end
    if text:
        yield Section(text=text[begin:], heading=outline.heading, page=page)


def _past_contents(text: str, titles: list[str]) -> list[tuple[int, int]]:
    """A table of contents on the same page names the titles first, line after line."""
    starts = _starts(text, titles, 0)
    adjacent = [at for at, (a, b) in enumerate(pairwise(starts)) if a[1] + 1 == b[0]]
    if adjacent:
        first = adjacent[0]
        later = _starts(text, titles[first:], starts[first + 1][1])
        if all(start < end for start, end in later[:2]):
            return starts[:first] + later
    return starts


def _starts(text: str, titles: list[str], position: int) -> list[tuple[int, int]]:
    """The line of each title in turn. One that is not found takes no room."""
    spans = []
    for title in titles:
        words = r"\s+".join(map(re.escape, title.split()))
        line = re.compile(rf"^[\d. ]*{words}$", re.MULTILINE | re.IGNORECASE).search(text, position)
        spans.append(line.span() if line else (position, position))
        position = spans[-1][1]
    return spans
