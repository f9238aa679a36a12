"""Which cases are held out from training."""

import hashlib
import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from stepwell.core.errors import InvalidInputError

T = TypeVar("T")

_HELD_OUT = 0.3
_FEWEST = 5


def wording(text: str) -> str:
    """The same for texts that differ only in case, spacing or punctuation."""
    return " ".join(re.findall(r"\w+", text.casefold())) or text.strip()


def is_held_out(text: str) -> bool:
    """By the text alone. As data grows, no model is ever scored on what it was trained on."""
    digest = hashlib.sha256(wording(text).encode(errors="replace")).digest()
    return int.from_bytes(digest[:4]) < _HELD_OUT * 2**32


def split(
    cases: Iterable[T], text_of: Callable[[T], str], *, what: str, remedy: str
) -> tuple[list[T], list[T]]:
    """The cases to train on, and those to score."""
    training: list[T] = []
    held_out: list[T] = []
    for case in cases:
        (held_out if is_held_out(text_of(case)) else training).append(case)
    counts = [len({wording(text_of(case)) for case in part}) for part in (training, held_out)]
    if min(counts) < _FEWEST:
        raise InvalidInputError(
            f"There are too few {what}: {counts[0]} to train on and {counts[1]} to hold out, and "
            f"each part needs {_FEWEST} different ones. Thirty in all are usually enough.",
            remedy,
        )
    return training, held_out
