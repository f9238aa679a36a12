"""How HTML and DOCX write Markdown, so that their words keep their meaning in it."""

import re

_LOOKS_LIKE_STRUCTURE = re.compile(
    r"^(?=#{1,6} |```|~~~|<(?:[!?]|script|pre|style|textarea)|[-=]+$)",
    re.MULTILINE | re.IGNORECASE,
)
_NUMBER = re.compile(r"[-+\u2212]?\d")
_REPEATED_CHARACTERS = 200


def escaped(text: str) -> str:
    """No line of it starts a heading, or a block that would hide the headings after it."""
    return _LOOKS_LIKE_STRUCTURE.sub(r"\\", text)


def raised(text: str) -> str:
    """A superscript. Ten squared is not 102, but 1st is still 1st."""
    return f"^{text}" if _NUMBER.match(text) else text


def in_cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


def repeated(text: str) -> str:
    """What a merged cell says in each later row, since a passage may begin at any row."""
    return " ".join(text.split())[:_REPEATED_CHARACTERS]
