"""The SDK's `assistants`: each live skill's default, and the presets that clients make."""

import uuid
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any, Literal

from pydantic import Field

from stepwell.config import limits
from stepwell.core.errors import ConflictError, GrantError, NotFoundError
from stepwell.runtime import presets, schedules, thread_search
from stepwell.runtime.metadata import contains
from stepwell.runtime.presets import Choices, Preset
from stepwell.server.caller import Asking, Caller
from stepwell.server.langgraph.listing import Json, Page, Shown, SortedPage, sorted_page
from stepwell.server.langgraph.resolving import (
    UUID,
    default_assistant,
    default_assistants,
    resolve_assistant,
    skill_known_as,
)
from stepwell.server.langgraph.threads import remove_threads
from stepwell.server.routing import Body, api_router
from stepwell.skills.names import canonical

router = api_router("/assistants", "assistants")

_SortBy = Literal["assistant_id", "graph_id", "name", "created_at", "updated_at"]
_Field = Literal[_SortBy, "description", "config", "context", "metadata", "version"]


class AssistantChange(Body):
    graph_id: str | None = None
    config: dict[str, Any] | None = None
    context: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    name: str | None = Field(None, max_length=limits.NAME_CHARACTERS)
    description: str | None = None

    async def choices(self, caller: Caller) -> dict[str, Any]:
        """Those that were given."""
        given = {name: value for name, value in self if value is not None}
        if self.graph_id is not None:
            given["skill"] = (await default_assistant(caller, self.graph_id)).skill
        return {name: value for name, value in given.items() if name in Choices.model_fields}


class NewAssistant(AssistantChange):
    graph_id: str
    assistant_id: str | None = Field(None, pattern=UUID)
    if_exists: Literal["raise", "do_nothing"] | None = None


class AssistantFilter(Body):
    metadata: dict[str, Any] | None = None
    graph_id: str | None = None
    name: str | None = None
    """Any part of it, in either case."""


class AssistantSearch(AssistantFilter, SortedPage):
    sort_by: _SortBy | None = None
    select: list[_Field] | None = None


class VersionSearch(Page):
    metadata: dict[str, Any] | None = None


class VersionChoice(Body):
    version: int


@router.post("")
async def create_assistant(caller: Asking, body: NewAssistant) -> Json:
    choices = Choices(**{"name": "Untitled"} | await body.choices(caller))
    name = body.assistant_id or str(uuid.uuid4())
    is_a_skills = await skill_known_as(caller, name) is not None
    is_new = not is_a_skills and await presets.create(caller.tenant, name, caller.user, choices)
    taken = ConflictError(f"The assistant id {name} is taken. Choose another, or leave it out.")
    if not is_new and body.if_exists != "do_nothing":
        raise taken
    try:
        return Json(_shown(caller, await resolve_assistant(caller, name)))
    except NotFoundError:
        raise taken from None


@router.post("/search")
async def search_assistants(caller: Asking, body: AssistantSearch) -> Json:
    found = sorted(await _matching(caller, body), key=lambda preset: preset.id)
    shown = (_shown(caller, preset) for preset in found)
    return sorted_page(shown, body, body.sort_by or "created_at", body.select)


@router.post("/count")
async def count_assistants(caller: Asking, body: AssistantFilter) -> int:
    return len(await _matching(caller, body))


@router.get("/{assistant_id}")
async def get_assistant(caller: Asking, assistant_id: str) -> Json:
    return Json(_shown(caller, await resolve_assistant(caller, assistant_id)))


@router.patch("/{assistant_id}")
async def update_assistant(caller: Asking, assistant_id: str, body: AssistantChange) -> Json:
    """Add a version. Metadata is merged, and anything else that is given is replaced."""
    changes = await body.choices(caller)
    return await _change(
        caller, assistant_id, lambda preset: presets.revise(caller.tenant, preset, changes)
    )


@router.post("/{assistant_id}/latest")
async def choose_version(caller: Asking, assistant_id: str, body: VersionChoice) -> Json:
    return await _change(
        caller, assistant_id, lambda preset: presets.choose(caller.tenant, preset, body.version)
    )


@router.post("/{assistant_id}/versions")
async def list_versions(caller: Asking, assistant_id: str, body: VersionSearch) -> Json:
    """Newest first."""
    preset = await resolve_assistant(caller, assistant_id)
    found = []
    async for version in presets.versions(caller.tenant, preset):
        if contains(version.metadata, body.metadata or {}):
            found.append(_shown(caller, version))
        if len(found) == body.offset + body.limit:
            break
    return Json(found[body.offset :])


@router.delete("/{assistant_id}", status_code=HTTPStatus.NO_CONTENT)
async def delete_assistant(caller: Asking, assistant_id: str, delete_threads: bool = False) -> None:
    """Its crons go with it. Of threads and crons, only the caller's own are deleted."""
    preset = await _changeable(caller, assistant_id)
    for schedule in await schedules.find(caller.tenant, caller.owns):
        if schedule.submission.assistant == preset.id:
            await schedules.delete(caller.tenant, schedule.id)
    if delete_threads:
        wanted = thread_search.Wanted(caller.user, caller.is_admin, {"assistant_id": preset.id})
        await remove_threads(caller, [t async for t in thread_search.find(caller.tenant, wanted)])
    await presets.delete(caller.tenant, preset)


async def _matching(caller: Caller, wanted: AssistantFilter) -> list[Preset]:
    users = None if caller.is_admin else [None, caller.user]
    stored = [preset async for preset in presets.find(caller.tenant, users)]
    return [
        preset
        for preset in await default_assistants(caller) + stored
        if contains(preset.metadata, wanted.metadata or {})
        and (wanted.graph_id is None or preset.skill == canonical(wanted.graph_id))
        and (wanted.name or "").casefold() in preset.name.casefold()
    ]


async def _changeable(caller: Caller, assistant_id: str) -> Preset:
    preset = await resolve_assistant(caller, assistant_id)
    if preset.is_default:
        raise ConflictError(
            f"This is the default assistant of skill {preset.skill!r}, which changes only when the "
            "skill is published or retired. Create an assistant of your own."
        )
    if not caller.owns(preset.user):
        raise GrantError(
            f"Assistant {preset.id} is shared by the tenant, and no one user may change it. "
            "Use an admin key, or create an assistant of your own."
        )
    return preset


async def _change(
    caller: Caller, assistant_id: str, write: Callable[[Preset], Awaitable[bool]]
) -> Json:
    while not await write(await _changeable(caller, assistant_id)):
        pass  # Another change came between the read and the write.
    return await get_assistant(caller, assistant_id)


def _shown(caller: Caller, preset: Preset) -> Shown:
    """Whoever may only use an assistant does not see its prompts and settings."""
    is_own = caller.owns(preset.user)
    return {
        "assistant_id": preset.id,
        "graph_id": preset.skill,
        "name": preset.name,
        "description": preset.description,
        "config": preset.config if is_own else {},
        "context": preset.context if is_own else {},
        "metadata": preset.metadata,
        "version": preset.version,
        "created_at": preset.created_at,
        "updated_at": preset.updated_at,
    }
