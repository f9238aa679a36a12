"""Plain text, and what the formats that are made of text share."""

import re

from stepwell.core.text import decode_text
from stepwell.memory.knowledge.limits import MAX_TEXT_BYTES, TOO_MUCH_TEXT, LimitError
from stepwell.memory.knowledge.sections import Content, Section

_TERMINAL_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_FENCED = re.compile(r"\s*```\w* *(\n.*\n)```\s*", re.DOTALL)


def parse(data: bytes, name: str) -> Content:
    return Content([Section(text=tidy(read_text(data, name)))])


def read_text(data: bytes, name: str) -> str:
    """A file's text. Too much is refused here, before a parser spends minutes on it."""
    text = decode_text(data, name)
    if len(text) > MAX_TEXT_BYTES:
        raise LimitError(TOO_MUCH_TEXT)
    return text


def tidy(text: str) -> str:
    """Drop what an editor or a terminal leaves unseen: it would hide where words and lines end."""
    text = _TERMINAL_COLOUR.sub("", text).replace("\xa0", " ").replace("\xad", "")
    text = "\n".join(line.rstrip() for line in text.split("\n"))
    return re.sub(r"\n{3,}", "\n\n", text).strip("\n")


def unfenced(text: str) -> str:
    """Data without the code fence that it was copied with."""
    return fenced[1] if (fenced := _FENCED.fullmatch(text)) else text
