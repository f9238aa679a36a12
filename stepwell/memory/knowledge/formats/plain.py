"""Plain text."""

import re

from stepwell.core.text import decode_text
from stepwell.memory.knowledge.sections import Content, Section


def parse(data: bytes, name: str) -> Content:
    return Content([Section(text=tidy(decode_text(data, name)))])


def tidy(text: str) -> str:
    """Drop the spaces that editors leave unseen: they would hide where a paragraph ends."""
    text = "\n".join(line.rstrip() for line in text.replace("\xa0", " ").split("\n"))
    return re.sub(r"\n{3,}", "\n\n", text).strip("\n")
