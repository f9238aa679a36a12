"""Finding an argument's values in what an earlier step gave."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stepwell.improve.extraction.inference.conditions import IsPublic
from stepwell.improve.extraction.paths import Part, Path, at, key_of, last_name
from stepwell.improve.extraction.procedure import Source, Value
from stepwell.improve.extraction.syntax import literal, reach, words_of
from stepwell.improve.extraction.words import word_after

Values = Mapping[int, Any]
"""By recording."""

BY_POSITION = " (by position)"

_LABEL = re.compile(r"(?<!\w)(?:[A-Za-z]+ )?[A-Za-z_]+[\"']? ?[:=#]? ?[\"'#]?$")
_OCCURRENCES = 5


def varies(values: Values) -> bool:
    return len(set(map(key_of, values.values()))) > 1


def is_distinctive(value: Any) -> bool:
    """Whether finding it in another place can hardly be chance."""
    if isinstance(value, str):
        return len(value) >= 3 or bool(re.fullmatch(r"[A-Za-z]\d", value))
    if type(value) in (int, float):
        return bool(abs(value) >= 10 or value % 1)
    return bool(value) and value is not True


def is_named_alike(one: str, other: str) -> bool:
    return bool(set(words_of(one)[-1:]) & set(words_of(other)))


def from_result(
    name: str, values: Values, sources: Sequence[Source], is_public: IsPublic
) -> Value | None:
    first = next(iter(values))
    is_telling = (
        all(map(is_distinctive, values.values())) or len(set(map(key_of, values.values()))) > 2
    )
    found = [
        (source, path)
        for source in reversed(sources)
        for path in source.paths_to(first, values[first])
        if (is_telling or is_named_alike(last_name(path), name)) and is_public(None, path)
        if all(key_of(at(source.values[n], path)) == key_of(value) for n, value in values.items())
    ]
    if not found:
        return None
    source, path = min(found, key=lambda each: _implausibility(name, each[1]))
    source.read.add(path)
    by_position = BY_POSITION if any(isinstance(part, int) for part in path) else ""
    return Value(reach(source.code, path), source.origin + by_position)


def _implausibility(name: str, path: Path) -> tuple[int, bool, int]:
    positions = sum(isinstance(part, int) for part in path)
    return positions, not is_named_alike(last_name(path), name), path.count(Part.KEYS) + len(path)


def from_wording(
    name: str, values: Values, sources: Sequence[Source], is_public: IsPublic
) -> Value | None:
    """A value inside a sentence, known by the words before it."""
    kinds = {type(value) for value in values.values()}
    if kinds not in ({str}, {int}):
        return None
    first = next(iter(values))
    # A plain word in a sentence, such as "open", is rarely where an argument came from.
    is_telling = all(
        is_distinctive(v) and (varies(values) or re.search(r"[\d@]", str(v)))
        for v in values.values()
    )
    for source in reversed(sources):
        texts = {n: _text_of(source, n) for n in values}
        for label in _labels(texts[first], str(values[first])):
            is_field = source.is_error and bool(set(label) & set(":=")) and kinds == {int}
            if not (is_telling or is_field or is_named_alike(name, label)):
                continue
            fits = all(_word(label, texts[n]) == str(value) for n, value in values.items())
            if fits and is_public(label, ()):
                source.read.add(())
                text = f"str({source.name})" if source.is_error else source.name
                code = f"word_after({literal(label)}, {text})"
                return Value(f"int({code})" if kinds == {int} else code, source.origin)
    return None


def _text_of(source: Source, recording: int) -> str:
    value = source.values[recording]
    return value if isinstance(value, str) else ""


def _labels(text: str, word: str) -> Iterator[str]:
    start = -1
    for _ in range(_OCCURRENCES):
        if not word or (start := text.find(word, start + 1)) < 0:
            return
        if label := _LABEL.search(text, max(start - 40, 0), start):
            yield label[0]
            yield label[0].partition(" ")[2] or label[0]


def _word(label: str, text: str) -> str | None:
    try:
        return word_after(label, text)
    except ValueError:
        return None
