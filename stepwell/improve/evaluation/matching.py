"""Whether an output contains what a case expects."""

import json
import math
import re
from difflib import get_close_matches
from typing import Any

from stepwell.core.errors import InvalidInputError
from stepwell.core.text import clean_text
from stepwell.improve.cases import reply_of

CONTAINS = "$contains"

# What may not stand before and after a digit, and a letter. Only ASCII has such edges here, since
# many scripts put no spaces between words.
_EDGES = (
    (r"[0-9]", r"(?<![a-z0-9])(?<![0-9][.,])(?<!(?<![a-z0-9])-)", r"(?![a-z0-9]|[.,][0-9])"),
    (r"[a-z]", r"(?<![a-z0-9])", r"(?![a-z0-9])"),
)


def mismatch(expected: Any, output: Any) -> str | None:
    """The first place where `output` falls short, in words."""
    if isinstance(expected, str):
        reply = reply_of(output)
        if isinstance(said := output if reply is None else reply, str):
            return _mismatch({CONTAINS: expected}, said, "the reply")
    return _mismatch(expected, output, "output")


def check_expected(expected: Any) -> None:
    """Refuse a misspelt `$contains`, which always fails, and an empty one, which never does."""
    if isinstance(expected, str) and not expected.strip():
        raise InvalidInputError(
            "`expected` is an empty text, which every reply has.", "Give words."
        )
    _check_forms(expected)


def has_words(text: str, words: str) -> bool:
    """Whether the text has these whole words, in any case and spacing. "40" is not in "40.5"."""
    wanted = folded(words)
    start = next((edge for first, edge, _ in _EDGES if re.match(first, wanted)), "")
    end = next((edge for last, _, edge in _EDGES if re.match(last, wanted[-1:])), "")
    return bool(re.search(start + re.escape(wanted) + end, folded(text)))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def folded(text: str) -> str:
    return " ".join(clean_text(text).casefold().split())


def shown(value: Any, limit: int = 160) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def _check_forms(expected: Any) -> None:
    if isinstance(expected, dict):
        is_meant = get_close_matches(CONTAINS, [k for k in expected if k[:1] == "$"], cutoff=0.7)
        if is_meant and (len(expected) > 1 or expected.get(CONTAINS, "") in ("", [])):
            raise InvalidInputError(
                f"{shown(expected)} cannot be matched.",
                f'Write {{"{CONTAINS}": X}}, with no other key and an X that is not empty.',
            )
        expected = list(expected.values())
    for inner in expected if isinstance(expected, list) else ():
        _check_forms(inner)


def _mismatch(expected: Any, found: Any, place: str) -> str | None:
    if isinstance(expected, dict) and CONTAINS in expected:
        return _lacking(expected[CONTAINS], found, place)
    if isinstance(expected, dict) and isinstance(found, dict):
        faults = (
            _mismatch(value, found[key], f"{place}.{key}")
            if key in found
            else f"{place} has no {shown(key)}, only {shown(list(found))}"
            for key, value in expected.items()
        )
        return next(filter(None, faults), None)
    if isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        faults = (_mismatch(item, found[n], f"{place}[{n}]") for n, item in enumerate(expected))
        return next(filter(None, faults), None)
    return None if _equal(expected, found) else f"{place} is {shown(found)}, not {shown(expected)}"


def _lacking(wanted: Any, found: Any, place: str) -> str | None:
    for part in wanted if isinstance(wanted, list) else [wanted]:
        if isinstance(found, list):
            is_there = any(_mismatch(part, item, place) is None for item in found)
        else:
            is_there = isinstance(found, str) and has_words(found, as_text(part))
        if not is_there:
            return f"{place} is {shown(found)}, which lacks {shown(part)}"
    return None


def _equal(expected: Any, found: Any) -> bool:
    kinds = {type(expected), type(found)}
    if kinds == {str}:
        return clean_text(expected) == clean_text(found)
    if float in kinds and kinds <= {int, float} and max(abs(expected), abs(found)) < 1e300:
        return math.isclose(expected, found)
    return len(kinds) == 1 and bool(expected == found)  # In Python, True equals 1.
