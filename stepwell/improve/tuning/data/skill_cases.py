"""The eval cases of the live skills, each with the request that it stands for."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from stepwell.improve.cases import EVALS, Case, parse_cases
from stepwell.memory.knowledge.limits import MAX_QUERY_CHARACTERS
from stepwell.skills.library.store import Library
from stepwell.skills.library.version import SkillVersion


async def live_cases(library: Library) -> AsyncIterator[tuple[SkillVersion, Case]]:
    _, versions = await library.catalogue()
    for version in versions or ():
        if version.status == "live":
            files = (await library.contents(version)).files
            for case in parse_cases(files.get(EVALS, b""), f"{version.name}/{EVALS}"):
                yield version, case


def last_message(case: Case) -> str | None:
    """What the user said last, if the input is a conversation."""
    match case.input:
        case {"messages": [*_, str() as text] | [*_, {"content": str() as text}] | (str() as text)}:
            return text.strip()[:MAX_QUERY_CHARACTERS]
        case {"messages": [*_, [_, str() as text]]}:
            return text.strip()[:MAX_QUERY_CHARACTERS]
    return None


def request_of(case: Case) -> str:
    """The last message, or else every text of the input."""
    return last_message(case) or " ".join(_texts(case.input)).strip()[:MAX_QUERY_CHARACTERS]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)
