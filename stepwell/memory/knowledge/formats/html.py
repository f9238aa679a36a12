"""HTML: the words of a page, without its scripts and menus."""

import warnings

from bs4 import BeautifulSoup, Tag, UnusualUsageWarning
from markdownify import ATX, MarkdownConverter

from stepwell.core.text import decode_text
from stepwell.memory.knowledge.formats.markdown import split
from stepwell.memory.knowledge.limits import MAX_TAGS, LimitError
from stepwell.memory.knowledge.sections import Content

_UNREAD = "title, script, style, noscript, template, svg, nav, a.headerlink, [role=navigation]"
_MAX_DEPTH = 100
_MAX_COLSPAN = 10
_CONVERTER = MarkdownConverter(
    heading_style=ATX,
    bullets="-",
    strip=["a", "b", "strong", "i", "em"],
    escape_asterisks=False,
    escape_underscores=False,
    table_infer_header=True,
)


def parse(data: bytes, name: str) -> Content:
    markup = decode_text(data, name)
    if markup.count("<") > MAX_TAGS:
        raise LimitError(f"more than {MAX_TAGS:,} tags")
    with warnings.catch_warnings(action="ignore", category=UnusualUsageWarning):
        page = BeautifulSoup(markup, "lxml")
    title = " ".join(page.title.get_text().split()) if page.title else None
    for element in page.select(_UNREAD):
        element.extract()
    for image in page.select("img"):
        image.replace_with(str(image.get("alt") or ""))
    _tame(page)
    return Content(split(_CONVERTER.convert_soup(page), title), {"title": title} if title else {})


def _tame(page: Tag) -> None:
    """Tags that were never closed nest deeper than the converter can go. Their words are kept."""
    level = [page]
    for _ in range(_MAX_DEPTH):
        level = [child for parent in level for child in parent.children if isinstance(child, Tag)]
        for cell in level:
            if (span := str(cell.get("colspan"))).isdecimal() and int(span) > _MAX_COLSPAN:
                cell["colspan"] = str(_MAX_COLSPAN)  # The converter writes out every column.
    for element in level:
        element.string = element.get_text("\n")
