"""HTML: the words of a page, without its scripts and menus."""

import warnings

from bs4 import BeautifulSoup, UnusualUsageWarning
from markdownify import ATX, MarkdownConverter

from stepwell.core.text import decode_text
from stepwell.memory.knowledge.formats.markdown import split
from stepwell.memory.knowledge.sections import Content

_UNREAD = "title, script, style, noscript, template, svg, nav, a.headerlink, [role=navigation]"
_CONVERTER = MarkdownConverter(
    heading_style=ATX,
    bullets="-",
    strip=["a", "b", "strong", "i", "em"],
    escape_asterisks=False,
    escape_underscores=False,
    table_infer_header=True,
)


def parse(data: bytes, name: str) -> Content:
    with warnings.catch_warnings(action="ignore", category=UnusualUsageWarning):
        page = BeautifulSoup(decode_text(data, name), "lxml")
    title = " ".join(page.title.get_text().split()) if page.title else None
    for element in page.select(_UNREAD):
        element.extract()
    for image in page.select("img"):
        image.replace_with(str(image.get("alt") or ""))
    return Content(split(_CONVERTER.convert_soup(page), title), {"title": title} if title else {})
