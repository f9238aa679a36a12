"""Form fields from a JSON Schema, and the value that a filled form stands for.

Nothing is validated here but the reading of numbers and JSON: the runtime checks the schema.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic_core import from_json

from stepwell.core.errors import InvalidInputError

Widget = Literal["choice", "number", "date", "text", "group", "json", "text_or_json"]

_AS_TYPED = ("text", "date")
_MOST_FIELDS = 200
_MOST_OPTIONS = 1000
_RULES = {
    "minimum": "At least {}.",
    "exclusiveMinimum": "More than {}.",
    "maximum": "At most {}.",
    "exclusiveMaximum": "Less than {}.",
    "maxLength": "At most {} characters.",
}
_EXAMPLES = {"date-time": "2030-01-31T09:00:00Z", "time": "09:00:00", "duration": "PT90M"}
_LEFT_OUT: Any = object()


@dataclass(frozen=True)
class Field:
    name: str
    """Made of positions, since a browser does not send every name back as it was."""
    label: str
    widget: Widget
    is_required: bool = True
    is_nullable: bool = False
    description: str = ""
    default: str = ""
    """What the field holds at first."""
    options: list[Any] = field(default_factory=list)
    members: dict[str, "Field"] = field(default_factory=dict)

    @property
    def is_yes_or_no(self) -> bool:
        return list(map(repr, self.options)) == ["True", "False"]


def form_for(schema: Any, label: str) -> Field:
    return _field("f", label, schema, schema, _MOST_FIELDS)


def value_of(form: Field, typed: Mapping[str, str]) -> Any:
    """None if an optional form was left empty."""
    value = _read(form, typed)
    return None if value is _LEFT_OUT else value


def names_in(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _field(name: str, label: str, given: Any, root: Any, room: int) -> Field:
    """An object that needs more fields than there is `room` for is written as JSON."""
    root = given if isinstance(given, dict) and "$id" in given else root
    schema, is_nullable = _without_null(_resolved(given, root), root)
    about = Field(name, label, "json", True, is_nullable, description=_hint(schema, root))
    types = _types(schema)
    options = schema.get("enum") or ([schema["const"]] if "const" in schema else [])
    if 0 < len(options) <= _MOST_OPTIONS:
        about = replace(about, widget="choice", options=options)
    elif types == ["boolean"]:
        about = replace(about, widget="choice", options=[True, False])
    elif types in (["integer"], ["number"]):
        about = replace(about, widget="number")
    elif types == ["string"]:
        about = replace(about, widget="date" if schema.get("format") == "date" else "text")
    elif types in (["object"], []) and (size := len(schema.get("properties", ()))):
        if size <= room:
            # Each level gets less, also of one member, so that a recursive schema comes to an end.
            members = _members(name, schema, root, room // max(size, 4))
            return replace(about, widget="group", members=members)
    elif not types or "string" in types:
        about = replace(about, widget="text_or_json")
    return replace(about, default=_as_typed(about, schema.get("default")))


def _members(name: str, schema: dict[str, Any], root: Any, room: int) -> dict[str, Field]:
    return {
        key: replace(
            _field(f"{name}.{at}", _label(key, member), member, root, room),
            is_required=key in schema.get("required", ()),
        )
        for at, (key, member) in enumerate(schema["properties"].items())
    }


def _label(key: str, schema: Any) -> str:
    """Pydantic makes up a title for some keys only, so such a title counts as none."""
    words = key.replace("_", " ").strip()
    title = str(schema.get("title", "")) if isinstance(schema, dict) else ""
    return title if title.lower() not in ("", words.lower()) else words[:1].upper() + words[1:]


def _hint(schema: dict[str, Any], root: Any) -> str:
    """What a person would otherwise find out only by being refused."""
    said = [str(schema.get("description", ""))]
    said += (rule.format(schema[name]) for name, rule in _RULES.items() if name in schema)
    if example := _EXAMPLES.get(schema.get("format", "")):
        said.append(f"Such as {example}.")
    if options := _resolved(schema.get("items"), root).get("enum"):
        said.append(f"A list out of {json.dumps(options, ensure_ascii=False)}.")
    return " ".join(filter(None, said))


def _resolved(schema: Any, root: Any) -> dict[str, Any]:
    """With a reference to a definition followed. Any other reference gets a field for JSON."""
    if not isinstance(schema, dict):
        return {}
    home, _, name = str(schema.get("$ref", "")).removeprefix("#/").partition("/")
    target = root.get(home, {}).get(name) if home in ("$defs", "definitions") else None
    return target | schema if isinstance(target, dict) else schema


def _without_null(schema: dict[str, Any], root: Any) -> tuple[dict[str, Any], bool]:
    choices = [_resolved(each, root) for each in schema.get("anyOf") or schema.get("oneOf") or ()]
    others = [each for each in choices if each.get("type") != "null"]
    is_nullable = len(others) < len(choices) or "null" in _listed(schema.get("type"))
    if len(others) == 1:
        return others[0] | schema, is_nullable
    if others and all(each.get("type") for each in others):
        return {"type": [kind for each in others for kind in _types(each)]} | schema, is_nullable
    return schema, is_nullable


def _types(schema: dict[str, Any]) -> list[str]:
    types = set(_listed(schema.get("type"))) - {"null"}
    return sorted(types - {"integer"} if "number" in types else types)


def _listed(types: Any) -> list[str]:
    return types if isinstance(types, list) else [types] if types else []


def _as_typed(form: Field, value: Any) -> str:
    if value is None:
        return ""
    if form.widget == "choice":
        return str(form.options.index(value)) if value in form.options else ""
    return str(value) if form.widget in _AS_TYPED else json.dumps(value, ensure_ascii=False)


def _is_untouched(form: Field, typed: Mapping[str, str]) -> bool:
    if form.members:
        return all(_is_untouched(member, typed) for member in form.members.values())
    return typed.get(form.name, "").strip() in ("", form.default)


def _read(form: Field, typed: Mapping[str, str]) -> Any:
    text = typed.get(form.name, "")
    if _is_untouched(form, typed) if form.members else not text.strip():
        if not form.is_required:
            return _LEFT_OUT
        if form.is_nullable:
            return None
        if form.widget not in ("text", "group"):
            raise InvalidInputError(f"Nothing was given for {form.label!r:.80}.", "Fill it in.")
    if form.widget == "group":
        read = {key: _read(member, typed) for key, member in form.members.items()}
        return {key: value for key, value in read.items() if value is not _LEFT_OUT}
    if form.widget == "choice":
        return _chosen(form, text)
    if form.widget == "number":
        return _number(form, text)
    return text if form.widget in _AS_TYPED else _json(form, text)


def _chosen(form: Field, text: str) -> Any:
    for at, option in enumerate(form.options):
        if text == str(at):
            return option
    raise InvalidInputError(f"That is no choice for {form.label!r:.80}.", "Pick one from the list.")


def _number(form: Field, text: str) -> int | float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or len(text) > 400:
        raise InvalidInputError(
            f"{form.label!r:.80} is not a number.", "Write one such as 12 or 0.5."
        )
    return int(text) if text.strip().lstrip("+-").isdecimal() else number


def _json(form: Field, text: str) -> Any:
    try:
        return from_json(text.removeprefix("\ufeff"), allow_inf_nan=False)
    except ValueError as error:
        if form.widget == "text_or_json" and not text.lstrip().startswith(("{", "[")):
            return text
        raise InvalidInputError(
            f"{form.label!r:.80} is not valid JSON: {error}.", "Put keys and text in double quotes."
        ) from None
