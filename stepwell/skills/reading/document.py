"""`SKILL.md`, in the Agent Skills format: read as people write it, and written to the letter."""

import re
from dataclasses import dataclass
from typing import Any

import yaml

from stepwell.core.errors import SkillError
from stepwell.core.text import clean_text, decode_text
from stepwell.skills.reading.names import portable

DOCUMENT = "SKILL.md"
MAX_DESCRIPTION = 1024
_MAX_FRONT_MATTER = 64 * 1024

_FORM = "Begin it with the lines  ---  name: NAME  description: WHEN IT APPLIES  ---."
_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
_FIELD = re.compile(r"^([\w-]+)[ \t]*:(.*(?:\n(?:[ \t].*|- .*|(?=\n)))*)", re.MULTILINE)
_SIGNLESS = re.compile(r"\w[\w ,.()-]*")
_TOOL = re.compile(r"[^\s,(]+(?:\([^)]*\))?")
_CLOSERS = {"[": "]", "{": "}", '"': '"', "'": "'"}


@dataclass(frozen=True, slots=True)
class Document:
    name: str = ""
    description: str = ""
    instructions: str = ""
    allowed_tools: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def parse_document(data: bytes) -> Document:
    text = decode_text(data, DOCUMENT)
    opening = _OPENING.match(text)
    closing = opening and _CLOSING.search(text, opening.end(), _MAX_FRONT_MATTER)
    if not opening:
        raise SkillError(f"{DOCUMENT} has no front matter.", _FORM)
    if not closing:
        raise SkillError(
            f"The front matter of {DOCUMENT} does not end within {_MAX_FRONT_MATTER // 1024} KiB.",
            "Close it with a line of  ---.",
        )
    warnings: list[str] = []
    # Blank lines stand in for the opening, so that YAML's line numbers are the file's.
    front = "\n" * opening[0].count("\n") + text[opening.end() : closing.start()]
    fields = _read_fields(front, warnings)
    description = _as_text(fields.get("description"))
    if len(description) > MAX_DESCRIPTION:
        warnings.append(
            f"The description has {len(description):,} characters, and other tools stop at "
            f"{MAX_DESCRIPTION:,}. Move the detail into the instructions."
        )
    return Document(
        name=_as_text(fields.get("name")),
        description=description,
        instructions=text[closing.end() :].strip(),
        allowed_tools=tuple(_TOOL.findall(_as_text(fields.get("allowed-tools")))),
        warnings=tuple(warnings),
    )


def render_document(name: str, description: str, instructions: str) -> str:
    """A file that strict readers accept, in a folder called `portable(name)`."""
    words = clean_text(description).split()
    if not (portable(name) and words):
        raise SkillError("A skill needs a name with letters or digits, and a description.")
    summary = " ".join(words)
    if len(summary) > MAX_DESCRIPTION:
        summary = summary[: MAX_DESCRIPTION - 3] + "..."
    # The format's reference parser ends the front matter at three hyphens, even inside a value.
    fields = {"name": portable(name), "description": re.sub("-{3,}", "--", summary)}
    front = yaml.safe_dump(fields, allow_unicode=True, sort_keys=False, width=_MAX_FRONT_MATTER)
    return f"---\n{front}---\n\n{clean_text(instructions).strip()}\n"


def _read_fields(front: str, warnings: list[str]) -> dict[str, Any]:
    try:
        fields = _load(_FIELD.sub(lambda field: _repair(field, warnings), front))
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "context_mark", None) or getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise SkillError(
            f"The front matter of {DOCUMENT} is unreadable{where}: "
            f"{getattr(error, 'problem', error)}.",
            'Write each field as  key: "value".',
        ) from None
    if not isinstance(fields, dict | None):
        raise SkillError(f"The front matter of {DOCUMENT} is not a list of fields.", _FORM)
    return {key.lower().replace("_", "-"): value for key, value in (fields or {}).items()}


def _load(source: str) -> Any:
    # This loader builds only text, lists and maps, so `name: 1.10` and `no` stay as written.
    return yaml.load(source, yaml.BaseLoader)


def _repair(field: re.Match[str], warnings: list[str]) -> str:
    """Quote a value that was meant as text, where YAML would refuse it or cut it short."""
    key, value = field[1], field[2].strip()
    unclosed = value[:1] in _CLOSERS and _CLOSERS[value[0]] not in value[1:]
    if not value or unclosed or _reads_as_meant(key, value, field[0]):
        return field[0]
    warnings.append(
        f"{DOCUMENT}: {key!r} holds an unquoted colon or another YAML sign, and was read as "
        "plain text. Put the value in quotes."
    )
    if value[0] in "\"'" and value[0] == value[-1]:
        value = value[1:-1]
    text = " ".join(value.removeprefix("|").removeprefix(">").split()).replace("'", "''")
    return f"{key}: '{text}'" + "\n" * field[0].count("\n")


def _reads_as_meant(key: str, value: str, source: str) -> bool:
    if _SIGNLESS.fullmatch(value) and source.endswith(f" {value}"):
        return True
    try:
        parsed = _load(source)
    except yaml.composer.ComposerError:
        return " " not in value  # An alias, whose anchor is in another field.
    except yaml.YAMLError:
        return False
    if not isinstance(parsed, dict) or key not in parsed:
        return False
    if key.lower() != "description":
        return True
    cut_at_hash = value[0] not in "\"'|>" and re.search(r"(^|\s)#\S", value)
    return not (cut_at_hash or isinstance(parsed[key], dict))


def _as_text(value: object) -> str:
    parts = value if isinstance(value, list) else [value]
    texts = [part for part in parts if isinstance(part, str)]
    if sum(map(len, texts)) > _MAX_FRONT_MATTER:
        raise SkillError(
            f"A field of {DOCUMENT} repeats an alias until it is over {_MAX_FRONT_MATTER // 1024} "
            "KiB.",
            "Write its text out.",
        )
    text = " ".join(texts).strip()
    # An emoji written as two \u escapes arrives as surrogates, which cannot be stored.
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return "" if text in ("~", "null") else text
