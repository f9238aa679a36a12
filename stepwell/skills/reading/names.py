"""Names of skills."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

ASSISTANT = "assistant"
MAX_NAME = 128
_MAX_PORTABLE_NAME = 64


def canonical(name: str) -> str:
    """The one spelling of a name: `PDF Tools` and `pdf-tools` are the same skill."""
    folded = unicodedata.normalize("NFKC", name[: 4 * MAX_NAME]).lower()
    return re.sub(r"[^\w.-]+", "-", folded)[:MAX_NAME].strip("-.")


def portable(name: str) -> str:
    """The nearest name that the Agent Skills format allows, which is stricter than we are."""
    return "-".join(re.findall(r"[^\W_]+", canonical(name)))[:_MAX_PORTABLE_NAME].rstrip("-")


def short(digest: str) -> str:
    return digest[:12]


def storable(text: str) -> str:
    """Spell out the lone surrogates that undecodable paths and arguments arrive as."""
    return text.encode(errors="backslashreplace").decode()


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known words, or nothing."""
    near = difflib.get_close_matches(word, list(known), n=3)
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
