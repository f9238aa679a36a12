"""What the documents and the operator's preference mean for a rollback.

Plain patterns, so that the skill needs no model. Permission must be stated in so many words.
"""

import re
from itertools import dropwhile

from stepwell import Memory, Passage


def last_good_release(changelog: list[Passage], bad: str) -> str | None:
    """The changelog has a heading for each release, newest first."""
    headings = re.findall(r"^## (\S+)(.*)", _text(changelog), re.MULTILINE)
    older = list(dropwhile(lambda heading: heading[0] != bad, headings))[1:]
    return next((release for release, note in older if "withdrawn" not in note.lower()), None)


def allows_schema_rollback(on_call: list[Passage]) -> bool:
    return "Schema rollback: allowed." in _text(on_call).splitlines()


def stages(instances: list[str], preferences: list[Memory]) -> list[list[str]]:
    is_staged = any(memory.text.startswith("Prefers staged") for memory in preferences)
    first, *rest = instances
    return [[first], rest] if is_staged and rest else [instances]


def _text(passages: list[Passage]) -> str:
    return "\n".join(passage.text for passage in passages)
