"""From an assistant's id, or a skill's name, to what a caller may run."""

import re

from stepwell.core.errors import NotFoundError
from stepwell.runtime.langgraph_api import assistants
from stepwell.runtime.langgraph_api.assistants import Assistant
from stepwell.runtime.live_skills import provide_assistant
from stepwell.server.auth.caller import Caller
from stepwell.skills.library.version import SkillVersion
from stepwell.skills.reading.names import ASSISTANT, canonical

UUID = r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"


async def resolve_assistant(caller: Caller, name: str) -> Assistant:
    """Another user's assistant is refused in the same words as one that does not exist."""
    if not re.fullmatch(UUID, name):
        return await default_assistant(caller, name)
    # Skills come first, so that nobody can put an assistant of their own in a skill's place.
    if skill := await skill_known_as(caller, name):
        return await default_assistant(caller, skill)
    stored = await assistants.read(caller.tenant, name)
    if stored is None or not (stored.user is None or caller.owns(stored.user)):
        raise assistants.no_such_assistant(name)
    return stored


async def skill_known_as(caller: Caller, assistant_id: str) -> str | None:
    _, versions = await caller.tenant.backend.library.catalogue()
    names = (version.name for version in versions or ())
    return next(
        (name for name in names if assistant_id in (name, assistants.default_id(name))), None
    )


async def default_assistant(caller: Caller, skill: str) -> Assistant:
    """A retired skill keeps its own, by which its waiting runs are resumed."""
    library = caller.tenant.backend.library
    if canonical(skill) == ASSISTANT:
        await provide_assistant(library)
    if not canonical(skill):
        raise NotFoundError(
            f"There is no skill {skill!r:.140}.", "`assistants.search()` lists them."
        )
    version = await library.find(skill)
    return _default_of(version if version.approved else await library.resolve(skill))


async def default_assistants(caller: Caller) -> list[Assistant]:
    """One for each live skill."""
    _, versions = await caller.tenant.backend.library.catalogue()
    return [_default_of(version) for version in versions or () if version.status == "live"]


def _default_of(version: SkillVersion) -> Assistant:
    return Assistant(
        id=assistants.default_id(version.name),
        user=None,
        skill=version.name,
        name=version.name,
        description=version.description,
        metadata={"created_by": "system"},
        created_at=version.time,
        updated_at=version.time,
    )
