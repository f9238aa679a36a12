"""Where each argument comes from: the input, a step, a loop, the environment, or nowhere."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from stepwell.improve.extraction.inference import flows
from stepwell.improve.extraction.inference.actions import Column, varying
from stepwell.improve.extraction.inference.flows import (
    Values,
    is_distinctive,
    is_named_alike,
    varies,
)
from stepwell.improve.extraction.paths import Part, Path, at, key_of, last_name, places
from stepwell.improve.extraction.procedure import Input, Source, Step, Value
from stepwell.improve.extraction.sources.recordings import COMMANDS, Recording
from stepwell.improve.extraction.syntax import Names, annotation, literal, reach, words_of
from stepwell.improve.redaction import SECRET, Redaction, field_kind, is_option

_TOKEN = re.compile(r"(\w(?:[\w.@+-]*\w)?)")
_NUMBER = re.compile(r"[1-9][0-9]{0,8}(?:\.[0-9]{0,5}[1-9])?")
_COMMAND_LINE = re.compile(r"(?:args|arguments|argv|command|cmd)(?:_\d)?")
_MOST_SLOTS = 0.7
_LONGEST_TEMPLATE = 500
_LONGEST_CONSTANT = 2000

Items = dict[int, list[Any]]
"""By recording, one value for each call."""


class Scope(NamedTuple):
    sources: tuple[Source, ...] = ()
    is_always_run: bool = True

    def seeing(self, source: Source) -> "Scope":
        return self._replace(sources=(*self.sources, source))


class Binder:
    def __init__(self, recordings: Sequence[Recording], redaction: Redaction) -> None:
        self.inputs: list[Input] = []
        self.notes: list[str] = []
        self._shared: list[Input] = []
        self._recordings, self._redaction = recordings, redaction
        self._said = ["\n".join(recording.said) for recording in recordings]
        self._names = Names()

    def public(self, text: str) -> str:
        return self._redaction.text(text)

    def is_public(self, value: Any, path: Path) -> bool:
        """Whether the value, and the way to it, may be written into a draft."""
        shown = [{last_name(path): value}, [part for part in path if isinstance(part, str)]]
        return bool(self._redaction.apply(shown) == shown)

    def bind(self, name: str, values: Values, scope: Scope) -> Value:
        return (
            self._known(name, values, scope)
            or self._secret(name, values)
            or self._composed(name, values, scope)
            or self._constant(name, values)
            or self.input(name, values, scope)
        )

    def input(self, name: str, values: Values, scope: Scope) -> Value:
        return self._use(self._input_for(name, values), scope)

    def _known(self, name: str, values: Values, scope: Scope) -> Value | None:
        """A value from the user or a step. The user comes first: a result may only repeat them."""
        if all(value and value == self._recordings[n].user for n, value in values.items()):
            return Value("current_run().user", "the run")
        is_telling = all(map(is_distinctive, values.values()))
        for known in self._shared:
            is_plausible = is_telling or is_named_alike(name, known.wanted_name)
            if is_plausible and values.keys() <= known.values.keys() and _agree(known, values):
                return self._use(known, scope)
        if self._were_said(values) and not self._is_secret(name, values):
            return self.input(name, values, scope)
        terms = (name, values, scope.sources, self.is_public)
        found = flows.from_result(*terms) or flows.from_wording(*terms)
        if found and flows.BY_POSITION in (found.origin or ""):
            self.notes.append("A value is taken from a list by its position, which may be chance.")
        return found

    def _were_said(self, values: Values) -> bool:
        def was_said(value: Any, said: str) -> bool:
            if isinstance(value, list):
                return bool(value) and all(was_said(item, said) for item in value)
            if type(value) not in (str, int, float) or str(value) not in said:
                return False
            whole = re.search(rf"(?<![\w.]){re.escape(str(value))}(?!\.?\w)", said)
            return bool(whole) and (is_distinctive(value) or (varies(values) and value != ""))

        # A plain word that is in every request names the work, as in "close the stale tickets".
        word = next(iter(values.values()))
        is_fixed = len(values) > 1 and not varies(values) and str(word).isalpha()
        return not is_fixed and all(was_said(value, self._said[n]) for n, value in values.items())

    def _is_secret(self, name: str, values: Values) -> bool:
        texts = [value for value in values.values() if isinstance(value, str) and value]
        marked = any(self.public(text) == f"[{SECRET}]" for text in texts)
        return len(texts) == len(values) and (marked or field_kind(name) == SECRET)

    def _secret(self, name: str, values: Values) -> Value | None:
        if not self._is_secret(name, values) or varies(values):
            return None
        # With a prefix, so that no recording can choose one of the worker's own variables.
        variable = f"SKILL_{Names().new(self.public(name), SECRET).upper()}"
        self.notes.append(f"Set {variable} for the workers: the recordings passed a secret there.")
        return Value(f'os.getenv({literal(variable)}, "")', "the environment")

    def _composed(self, name: str, values: Values, scope: Scope) -> Value | None:
        """An object, a list or a sentence, some of whose parts are not constant."""
        first = next(iter(values.values()))
        if any(type(value) is not type(first) for value in values.values()) or field_kind(name):
            return None
        if isinstance(first, str):
            return self._template(name, values, scope)
        if isinstance(first, dict) and self.is_public(list(first), ()):
            if first and all(value.keys() == first.keys() for value in values.values()):
                parts = {k: self.bind(k, _part(values, k), scope) for k in first}
                code = ", ".join(f"{literal(key)}: {part.code}" for key, part in parts.items())
                return Value(f"{{{code}}}", _origins(list(parts.values())))
        elif isinstance(first, list) and _COMMAND_LINE.fullmatch(name):
            return self._command_line(values, scope)
        elif isinstance(first, list) and all(len(value) == 1 for value in values.values()):
            only = self._known(name, _part(values, 0), scope)
            return only and Value(f"[{only.code}]", only.origin)
        return None

    def _command_line(self, values: Values, scope: Scope) -> Value | None:
        """A command line, in which each place has a meaning that an option before it names."""
        first = next(iter(values.values()))
        if any(list(map(type, line)) != [str] * len(first) for line in values.values()):
            return None
        parts = []
        for place, before in enumerate(["", *first][:-1]):
            label = before.lstrip("-") if is_option(before) else "argument"
            words = _part(values, place)
            is_number = all(map(_NUMBER.fullmatch, words.values()))
            numbers = {n: json.loads(word) for n, word in words.items() if is_number}
            # A version such as 1.2 is no number, so only an earlier result can make it one.
            number = numbers and flows.from_result(label, numbers, scope.sources, self.is_public)
            parts.append(
                Value(f"str({number.code})", number.origin)
                if number
                else self.bind(label, words, scope)
            )
        return Value(f"[{', '.join(part.code for part in parts)}]", _origins(parts))

    def _template(self, name: str, values: Values, scope: Scope) -> Value | None:
        """A text whose wording is the same each time, with some words filled in."""
        pieces = self._wording(values)
        if pieces is None:
            return None
        first = next(iter(pieces.values()))
        slots = [place for place in range(1, len(first), 2) if self._is_slot(_part(pieces, place))]
        if len(slots) > _MOST_SLOTS * (len(first) // 2):
            return None
        text, fillers, inputs_before = list(map(_escaped, first)), [], len(self.inputs)
        for place in slots:
            label = first[place - 2] if place > 1 and place - 2 not in slots else name
            filler = self._filler(label, _part(pieces, place), scope)
            if not (filler or self._constant(label, _part(pieces, place))):
                if " " not in "".join(first):  # An address or a path is better given whole.
                    del self.inputs[inputs_before:]
                    self._shared = [each for each in self._shared if each in self.inputs]
                    return None
                filler = self.input(label, _part(pieces, place), scope)
            if filler:
                text[place] = "{}"
                fillers.append(filler)
        if not fillers:
            return None
        if COMMANDS & set(words_of(name)):
            self.notes.append("A command or query is built from values. Quote or check them first.")
        code = f"{literal(''.join(text))}.format({', '.join(each.code for each in fillers)})"
        return Value(code, _origins(fillers))

    def _wording(self, values: Values) -> dict[int, list[str]] | None:
        """Words at the odd positions, and what lies between them at the even ones."""
        if any(len(text) > _LONGEST_TEMPLATE for text in values.values()):
            return None
        pieces = {n: _TOKEN.split(text) for n, text in values.items()}
        first = next(iter(pieces.values()))
        is_alike = len(first) > 3 and all(each[::2] == first[::2] for each in pieces.values())
        # A private value that spans several words could be left in part.
        is_clean = all(
            "".join(map(self.public, pieces[n])) == self.public(values[n]) for n in values
        )
        return pieces if is_alike and is_clean else None

    def _is_slot(self, words: Values) -> bool:
        word = next(iter(words.values()))
        is_input = any(
            all(str(i.values.get(n)) == w for n, w in words.items()) for i in self.inputs
        )
        return (
            varies(words) or is_input or bool(re.search(r"\d", word)) or self.public(word) != word
        )

    def _filler(self, label: str, words: Values, scope: Scope) -> Value | None:
        readings = [words]
        if all(_NUMBER.fullmatch(word) for word in words.values()):
            readings.insert(0, {n: json.loads(word) for n, word in words.items()})
        known = (self._known(label, reading, scope) for reading in readings)
        return next(filter(None, known), None) or self._secret(label, words)

    def _constant(self, name: str, values: Values) -> Value | None:
        first = next(iter(values.values()))
        fits = not varies(values) and len(key_of(first)) <= _LONGEST_CONSTANT
        return Value(literal(first)) if fits and self.is_public(first, (name,)) else None

    def _input_for(self, name: str, values: Values) -> Input:
        for known in self._shared:
            if known.wanted_name == name and _agree(known, values):
                known.values.update(values)
                return known
        self._shared.append(self.new_input(name, values))
        return self._shared[-1]

    def new_input(self, name: str, values: Values) -> Input:
        """An input that no other argument takes, so that its absence can have a meaning."""
        public_name = self._names.new(self.public(name))
        self.inputs.append(Input(public_name, name, dict(values), is_required=False))
        return self.inputs[-1]

    def _use(self, input: Input, scope: Scope) -> Value:
        input.is_required |= scope.is_always_run
        key, kind = literal(input.name), annotation(input.values.values())
        code = f"request[{key}]" if input.is_required else f"needed(request, {key}, {kind})"
        return Value(code, "the input")


def _agree(input: Input, values: Values) -> bool:
    """Whether an input has these values in the recordings that have both, if there are any."""
    both = input.values.keys() & values.keys()
    return bool(both) and all(key_of(input.values[n]) == key_of(values[n]) for n in both)


def _part(values: Values, key: str | int) -> Values:
    return {n: value[key] for n, value in values.items()}


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _origins(parts: Sequence[Value]) -> str | None:
    return " and ".join(dict.fromkeys(filter(None, (part.origin for part in parts)))) or None


def bind_loop(step: Step, column: Column, scope: Scope, binder: Binder, names: Names) -> None:
    """Give the step its list, and the arguments that differ from one item to the next."""
    keys = list(dict.fromkeys(key for action in column.values() for key in varying(action.calls)))
    wanted = {k: {n: [c.arguments[k] for c in a.calls] for n, a in column.items()} for k in keys}
    item = names.new("item")
    for source, path in _lists(scope.sources, wanted[keys[0]]):
        items = {n: at(source.values[n], path) for n in column}
        inner = {key: _place_in_each(items, values) for key, values in wanted.items()}
        found = {key: place for key, place in inner.items() if place is not None}
        if len(found) == len(keys) and all(
            binder.is_public(None, path + p) for p in found.values()
        ):
            step.for_each = (item, Value(reach(source.code, path), source.origin))
            step.arguments |= {k: Value(reach(item, p), "each item") for k, p in found.items()}
            source.read |= {
                path if Part.KEYS in path else (*path, Part.EACH, *p) for p in found.values()
            }
            return

    fields = Names()
    field_of = {key: fields.new(binder.public(key)) for key in keys}
    records = {
        n: [{field_of[key]: call.arguments[key] for key in keys} for call in action.calls]
        for n, action in column.items()
    }
    is_plain = len(keys) == 1
    given = binder.input(
        f"{keys[0]}s" if is_plain else "items", wanted[keys[0]] if is_plain else records, scope
    )
    step.for_each = (item, given)
    for key in keys:
        step.arguments[key] = Value(
            item if is_plain else reach(item, (field_of[key],)), "each item"
        )


def _lists(sources: Sequence[Source], like: Items) -> Iterator[tuple[Source, Path]]:
    """The lists that have an item for each call, in every recording."""
    for source in reversed(sources):
        for path, _ in places(source.values[next(iter(like))]):
            if Part.EACH not in path and all(
                isinstance(found := at(source.values[n], path), list) and len(found) == len(values)
                for n, values in like.items()
            ):
                yield source, path


def _place_in_each(items: Items, wanted: Items) -> Path | None:
    for path, _ in places(next(iter(items.values()))[0]):
        column = (Part.EACH, *path)
        if all(key_of(at(items[n], column)) == key_of(values) for n, values in wanted.items()):
            return path
    return None
