"""What changed between two versions of a skill, for a reviewer. Nothing here runs their code."""

import difflib
import re
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import decode_source
from typing import Literal

from pydantic import BaseModel, ConfigDict

from stepwell.core.errors import InvalidInputError
from stepwell.core.text import decode_text
from stepwell.skills.reading.folder import SkillFolder

# Marks that hide or reorder text, so that what is shown differs from what is read.
_INVISIBLE = re.compile(
    "[\u200b\u202a-\u202e\u2060\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)
_MAX_ALIGNED_LINES = 5000


class FileChange(BaseModel):
    """How one file differs between two versions of a skill."""

    model_config = ConfigDict(frozen=True)

    path: str
    """The file's path in the skill's folder."""
    change: Literal["added", "removed", "changed"]
    """What happened to it."""
    patch: str
    """The change as a unified diff, for a person to read."""


class Difference(BaseModel):
    """What changed between two versions of a skill."""

    model_config = ConfigDict(frozen=True)

    name: str
    """The skill's name."""
    old: str | None
    """The digest of the earlier version. None if there is none."""
    new: str
    """The digest of the later version."""
    files: list[FileChange]
    """The files that differ."""


def difference(old: SkillFolder | None, new: SkillFolder) -> Difference:
    before, after = _contents(old) if old else {}, _contents(new)
    files = [
        FileChange(
            path=visible(path),
            change="added" if path not in before else "changed" if path in after else "removed",
            patch=visible(_patch(path, before.get(path, b""), after.get(path, b""))),
        )
        for path in sorted(before.keys() | after.keys())
        if before.get(path) != after.get(path)
    ]
    return Difference(name=new.name, old=old.digest if old else None, new=new.digest, files=files)


def _contents(skill: SkillFolder) -> Mapping[str, bytes]:
    if skill.project is None:
        return skill.files
    return {**skill.files, "(unpinned code)": skill.project.model_dump_json(indent=2).encode()}


def _patch(path: str, before: bytes, after: bytes) -> str:
    try:
        old, new = _lines(path, before), _lines(path, after)
    except InvalidInputError:
        return f"Binary content, {len(before):,} bytes before and {len(after):,} after."
    if old == new:
        return "Only its encoding or line ends differ." if old else "The file is empty."
    if min(len(old), len(new)) > _MAX_ALIGNED_LINES:  # Aligning can take quadratic time.
        return _unaligned(old, new)
    return "\n".join(list(difflib.unified_diff(old, new, lineterm=""))[2:])


def _unaligned(old: list[str], new: list[str]) -> str:
    """One hunk, from the first line that differs to the last."""

    def shared(one: list[str], other: list[str]) -> int:
        unequal = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
        return next(unequal, min(len(one), len(other)))

    head = shared(old, new)
    tail = shared(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    header = f"@@ -{head + 1},{len(old)} +{head + 1},{len(new)} @@"
    return "\n".join([header, *(f"-{line}" for line in old), *(f"+{line}" for line in new)])


def _lines(path: str, content: bytes) -> list[str]:
    text = None
    if path.endswith(".py"):
        # As Python reads it: code that it would run must never be passed over as binary.
        with suppress(SyntaxError, UnicodeError, LookupError):
            text = decode_source(content)
    text = decode_text(content, path) if text is None else text
    return text.removesuffix("\n").split("\n") if text else []


def visible(text: str) -> str:
    return _INVISIBLE.sub(lambda mark: ascii(mark[0])[1:-1], text)
