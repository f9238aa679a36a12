"""What a query asks for, beside its words: who spoke, and when."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from stepwell.memory.facts.service.periods import Period, periods_in

_ASKS_WHEN = re.compile(r"\bwhen\b(?= (?:did|was|is|will|do|does|were|are)\b)|\bhow long\b", re.I)


@dataclass(frozen=True)
class Query:
    topic: str
    """The query without the speakers' names, which people seldom use of themselves."""

    speakers: frozenset[str]
    names: re.Pattern[str] | None
    """Finds those speakers' names in a text."""

    periods: list[Period]
    asks_when: bool


def read_query(text: str, known_speakers: Iterable[str], now: datetime) -> Query:
    named = {}
    lowered = text.lower()
    for speaker in known_speakers:
        # In full, or by first name. One letter is more often a word than a name.
        forms = [form for form in (speaker, *speaker.split()[:1]) if len(form) > 1]
        for form in forms:
            if form.lower() in lowered and _pattern([form]).search(text):
                named[speaker] = form
                break
    names = _pattern(named.values()) if named else None
    topic = names.sub("", text) if names else text
    return Query(
        topic if re.search(r"\w", topic) else text,
        frozenset(named),
        names,
        periods_in(text, now),
        bool(_ASKS_WHEN.search(text)),
    )


def _pattern(names: Iterable[str]) -> re.Pattern[str]:
    # Only Latin letters continue a name: Chinese and Japanese put no space around one.
    choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    letter = "[0-9a-z_\u00c0-\u024f]"
    return re.compile(rf"(?<!{letter})(?:{choices})(?:['\u2019]s)?(?!{letter})", re.IGNORECASE)
