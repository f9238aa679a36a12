"""What a draft tests: a value that tells recordings apart, or the words of an error.

With few recordings many tests would do, so only plausible ones count, in order of plausibility.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from stepwell.core.json.tool_results import STDERR
from stepwell.improve.extraction.paths import MISSING, Part, Path, at, key_of, last_name, places
from stepwell.improve.extraction.sources.recordings import Call
from stepwell.improve.extraction.syntax import literal, reach, words_of
from stepwell.improve.redaction import Redaction

_STATES = {"status", "state", "phase", "kind", "type", "result", "outcome", "tier", "priority"}
_IDENTIFIERS = {"id", "number", "version", "time", "timestamp", "at", "code", "port"}
_LABEL = re.compile(r"[^\W\d][\w -]{0,39}")
_WORD = re.compile(r"[^\W\d_]{4,30}")

IsPublic = Callable[[Any, Path], bool]

_MARK = re.compile(r"\[[a-z]+\]")
_PLAIN_WORD = r"(?:[^\W\d]+(?:[-'][^\W\d]+)?|[45]\d\d)(?![\w/@-]|\.\w)"
_PHRASE = re.compile(rf"(?<![\w./:@-]){_PLAIN_WORD}(?: {_PLAIN_WORD}){{0,5}}")
_SAYS_NOTHING = re.compile(
    r"(?:(?:error|errors|exception|failed|message|code|status|detail|ok|true|false|null|client"
    r"|server|http|for|url|the|an?|exit|RuntimeError|ValueError|HTTPStatusError|HTTPError) ?)+",
    re.IGNORECASE,
)
_CLASS = re.compile(r"\w+(?:Error|Exception)")
_FRAMES = re.compile(r"Traceback \(most recent call last\):(?:\n .*)*")
_CHARACTERS = 500


class Condition(NamedTuple):
    rank: int
    path: Path
    before: str
    after: str = ""
    is_two_way: bool = True
    """Whether it says enough about the other recordings for theirs to be the `else`."""

    def code(self, source: str) -> str:
        return f"{self.before}{reach(source, self.path)}{self.after}"

    @property
    def reads(self) -> Path:
        return (
            (*self.path, Part.TRUTH)
            if self.before in ("", "not ") and not self.after
            else self.path
        )


def separating(
    yes: Sequence[Any], no: Sequence[Any], is_public: IsPublic = lambda *_: True
) -> Condition | None:
    found = (
        condition
        for path, _ in places(yes[0])
        if all(isinstance(part, str) for part in path) and is_public(None, path)
        for condition in _tests(
            path, [at(v, path) for v in yes], [at(v, path) for v in no], is_public
        )
    )
    return min(found, key=lambda condition: condition.rank, default=None)


def _tests(path: Path, yes: list[Any], no: list[Any], is_public: IsPublic) -> Iterator[Condition]:
    both = [*yes, *no]
    if any(value is MISSING for value in both):
        return
    rank = 0 if all(isinstance(value, bool) for value in both) else 2
    if all(yes) and not any(no):
        yield Condition(rank, path, "")
    elif all(no) and not any(yes):
        yield Condition(rank, path, "not ")
    if not all(is_public(value, path) for value in both if not isinstance(value, dict | list)):
        return
    words = set(words_of(last_name(path))[-1:])
    is_state = not path or bool(words & _STATES)
    if all(isinstance(value, str) for value in both):
        yield from _text_tests(path, yes, no, is_state)
    elif all(type(value) in (int, float) for value in both) and not words & _IDENTIFIERS:
        yield from _number_tests(path, yes, no)


def _text_tests(path: Path, yes: list[str], no: list[str], is_state: bool) -> Iterator[Condition]:
    for rank, alike, others, sign in ((1, yes, no, "=="), (3, no, yes, "!=")):
        label = alike[0]
        tells_apart = set(alike) == {label} and label not in others and _LABEL.fullmatch(label)
        if tells_apart and (is_state or len(alike) > 1):
            test = f" {sign} {literal(label)}"
            yield Condition(rank if is_state else rank + 2, path, "", test, is_two_way=sign == "!=")
    if min(len(yes), len(no)) > 1:
        for word in dict.fromkeys(_WORD.findall(yes[0][:2000])):
            if all(word in text for text in yes) and not any(word in text for text in no):
                yield Condition(6, path, f"{literal(word)} in ", is_two_way=False)


def _number_tests(path: Path, yes: list[float], no: list[float]) -> Iterator[Condition]:
    if min(len(yes), len(no)) > 1 and max(map(abs, [*yes, *no])) < 1e15:
        if min(yes) > max(no):
            yield Condition(4, path, "", f" > {_roundest(max(no), min(yes))!r}")
        elif max(yes) < min(no):
            yield Condition(4, path, "", f" <= {_roundest(max(yes), min(no))!r}")


def _roundest(low: float, high: float) -> float:
    """A limit that a person might have chosen: at least `low`, and below `high`."""
    for unit in (digit * 10**power for power in range(15, -1, -1) for digit in (5, 1)):
        if low <= (limit := math.ceil(low / unit) * unit) < high:
            return int(limit)
    return low


def phrase_of(call: Call, redaction: Redaction) -> str:
    """The words by which an error is known again, without what differs each time."""
    # A script's ordinary output, and a traceback's frames, are the same whatever went wrong.
    complaint = _FRAMES.split(call.text.rpartition(STDERR)[2])[-1]
    text = _MARK.sub("|", redaction.text(complaint)[:_CHARACTERS])
    for word in set(
        re.findall(r'(?<=")\w[\w .-]*(?="(?!:))', key_of(call.arguments)[:_CHARACTERS])
    ):
        text = re.sub(rf"\b{re.escape(word)}\b", "|", text)
    phrases = [
        p for p in _PHRASE.findall(text) if not _SAYS_NOTHING.fullmatch(p) and p in call.text
    ]
    # An exception's message says more than its class, and several words more than one.
    return min(
        phrases,
        key=lambda p: (bool(_CLASS.fullmatch(p)), " " not in p and "_" not in p),
        default="",
    )
