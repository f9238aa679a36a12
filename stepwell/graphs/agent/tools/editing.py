"""Replacing a text in a file, so that the rest of it keeps its bytes."""

import codecs
import io
import re
import unicodedata
from contextlib import suppress

from stepwell.core.errors import InvalidInputError
from stepwell.core.text import encoding_of

# No decoded file has half of a surrogate pair, so one can stand for a line end of any length.
_MARKS = {"\r\r\n": "\ud800", "\r\n": "\ud801"}
_LINE_END = re.compile("[\r\n\ud800\ud801]")
# Python's "utf-16" and "utf-32" would write the machine's byte order.
_BIG_ENDIAN = {codecs.BOM_UTF16_BE: "utf-16-be", codecs.BOM_UTF32_BE: "utf-32-be"}


class Edit:
    """`read_file` shows `\\n` line ends and composed characters, and `old` is a copy of that.

    An `old` that has a `\\r` is about the line ends themselves, so both texts are taken literally.
    """

    def __init__(self, data: bytes, name: str, old: str, new: str) -> None:
        self._name, self._is_literal = name, "\r" in old
        self._text, self._encoding = _decoded(data, name)
        self._shown = self._text
        if not self._is_literal:
            for end, mark in _MARKS.items():
                self._text, new = self._text.replace(end, mark), new.replace(end, "\n")
            self._shown = self._text
            for end in ("\r", *_MARKS.values()):
                self._shown = self._shown.replace(end, "\n")
        self._old = old if old in self._shown else unicodedata.normalize("NFD", old)
        self._new = new
        self.count = self._shown.count(self._old)

    def result(self) -> bytes:
        """The file, with every occurrence replaced."""
        if self._text == self._shown or "\n" not in self._old + self._new:
            text = self._text.replace(self._old, self._new)
        else:
            text = self._with_local_line_ends()
        if not self._is_literal:
            for end, mark in _MARKS.items():
                text = text.replace(mark, end)
        try:
            return text.encode(self._encoding)
        except UnicodeEncodeError as error:
            raise InvalidInputError(
                f"{self._name!r} is saved as {self._encoding}, which has no {text[error.start]!a}.",
                "Do without that character, or convert the file to UTF-8 first.",
            ) from None

    def _with_local_line_ends(self) -> str:
        """New lines end as those that they replace did, and any more as the last of those."""
        text, shown, edited = self._text, self._shown, io.StringIO(newline="")
        first, *lines = self._new.split("\n")
        stop, following, last = 0, -1, shown.rfind("\n")
        while (start := shown.find(self._old, stop)) >= 0:
            edited.write(text[stop:start] + first)
            stop = start + len(self._old)
            if following < stop:
                following = shown.find("\n", stop) if stop <= last else last
            ends = _LINE_END.findall(text, start, stop)
            ends += [] if self._old.endswith("\n") else [text[following]]
            for at, line in enumerate(lines):
                edited.write(ends[min(at, len(ends) - 1)] + line)
        return edited.getvalue() + text[stop:]


def _decoded(data: bytes, name: str) -> tuple[str, str]:
    """The text, and an encoding that gives the same bytes back."""
    # UTF-16 with no mark, and ISO-2022, would pass for UTF-8.
    if b"\0" not in data and b"\x1b$" not in data:
        with suppress(UnicodeError):
            return data.decode(), "utf-8"
    with suppress(UnicodeError):
        marked = (_BIG_ENDIAN[mark] for mark in _BIG_ENDIAN if data.startswith(mark))
        encoding = next(marked, None) or encoding_of(data)
        encoding = "utf-8" if encoding == "ascii" else encoding
        if (text := data.decode(encoding)).encode(encoding) == data:
            return text, encoding
    raise InvalidInputError(
        f"{name!r} is no text that this tool can change without harm.", "Use a command."
    )
