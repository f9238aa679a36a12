"""The numbers of Word's lists and headings. A file holds only the rules for counting them."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

from docx.oxml.ns import qn

BULLET = "-"

_ROMAN = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
_LEVELS = 9


class _Level(NamedTuple):
    form: str
    label: str
    start: int


class Numbering:
    def __init__(self, rules: Any) -> None:
        """`rules` is the root of `numbering.xml`, or None."""
        shared = {it.get(qn("w:abstractNumId")): it for it in _all(rules, "w:abstractNum")}
        self._lists = {it.get(qn("w:numId")): it for it in _all(rules, "w:num")}
        self._levels = {
            id: {it.get(qn("w:ilvl")): _level(it) for it in _all(rule, "w:lvl")}
            for id, rule in shared.items()
        }
        self._counts: dict[str | None, dict[int, int]] = defaultdict(dict)
        self._begun: set[tuple[str, int]] = set()

    def next_label(self, list_id: str, depth: int) -> str | None:
        """Counts a paragraph. Lists with the same rules count on, unless one says to restart."""
        rule = value_of(self._lists.get(list_id), "w:abstractNumId")
        levels, counts = self._levels.get(rule, {}), self._counts[rule]
        if (level := levels.get(str(depth))) is None or level.form == "none":
            return None
        counts[depth] = counts.get(depth, level.start - 1) + 1
        if (list_id, depth) not in self._begun:
            self._begun.add((list_id, depth))
            for override in _all(self._lists[list_id], "w:lvlOverride"):
                start = value_of(override, "w:startOverride")
                if start and override.get(qn("w:ilvl")) == str(depth):
                    counts[depth] = int(start)
        for deeper in range(depth + 1, _LEVELS):
            counts.pop(deeper, None)

        def shown(place: re.Match[str]) -> str:
            above = levels.get(str(at := int(place[1]) - 1), level)
            return _written(counts.get(at, above.start), above.form)

        return BULLET if level.form == "bullet" else re.sub(r"%([1-9])", shown, level.label)


def value_of(parent: Any, *path: str) -> str | None:
    found = None if parent is None else parent.find("/".join(map(qn, path)))
    return None if found is None else str(found.get(qn("w:val"), "true"))


def _all(parent: Any, tag: str) -> list[Any]:
    return [] if parent is None else list(parent.iterfind(qn(tag)))


def _level(rule: Any) -> _Level:
    label = (value_of(rule, "w:lvlText") or "")[:40].strip()
    return _Level(value_of(rule, "w:numFmt") or "", label, int(value_of(rule, "w:start") or 1))


def _written(number: int, form: str) -> str:
    text = str(number)
    if form.endswith("Letter") and 0 < number <= 26:
        text = chr(ord("a") + number - 1)
    elif form.endswith("Roman") and 0 < number < 40:
        text = "x" * (number // 10) + _ROMAN[number % 10]
    return text.upper() if form.startswith("upper") else text
