"""When a skill applies: the texts that say so, and those that say when it does not."""

import re
from dataclasses import dataclass
from typing import Self

from stepwell.skills.reading.manifest import Manifest

# An embedder reads no further than this, and words past it would only slow routing down.
_MAX_TEXT = 2000
# A longer description lists several uses, and its vector lies near none of them.
_ONE_THOUGHT = 120
_CLAUSES_PER_EXAMPLE = 3

_SENTENCE_END = re.compile(r"(?<=[.!?;])\s+|\n(?=\s*[-A-Z])")
_CLAUSE_END = re.compile(r'[.!?;:,](?:\s+|$)|[()"]')
_EXCLUSION = re.compile(
    r"\W*(?:(?:do not|don['\u2019]t|never) (?:use|trigger|invoke)(?: (?:it|this skill|this))?"
    r"(?: (?:for|when|if|to|on))?|not (?:for|when))\b:?",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Boundary:
    inside: tuple[str, ...]
    """The name in words, then the description, its clauses and the examples."""
    outside: tuple[str, ...]
    examples: float
    """How many there are, with a clause of a long description counting as part of one."""

    @classmethod
    def of(cls, name: str, description: str, manifest: Manifest) -> Self:
        applies, excluded = [], []
        # An embedder barely reads "not", so "Not for invoices" would attract invoices.
        for sentence in _SENTENCE_END.split(description[:_MAX_TEXT]):
            if exclusion := _EXCLUSION.match(sentence):
                excluded.append(sentence[exclusion.end() :])
            else:
                applies.append(sentence)
        words = re.sub(r"[-_.]+", " ", name).strip() or name
        summary = " ".join(applies)
        parts = _CLAUSE_END.split(summary) if len(summary) > _ONE_THOUGHT else []
        clauses = [part for part in parts if len(part.split()) > 1]
        return cls(
            inside=_distinct(words, summary, *clauses, *manifest.examples),
            outside=_distinct(*excluded, *manifest.counter_examples),
            examples=len(set(manifest.examples)) + len(clauses) / _CLAUSES_PER_EXAMPLE,
        )

    @property
    def texts(self) -> tuple[str, ...]:
        return self.inside + self.outside


def _distinct(*texts: str) -> tuple[str, ...]:
    tidy = (" ".join(text[:_MAX_TEXT].split()) for text in texts)
    return tuple(dict.fromkeys(filter(None, tidy)))
