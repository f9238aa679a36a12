"""The SDK's `assistants`: each live skill's default, and the presets that clients make."""

import uuid
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any, Literal

from pydantic import Field

from stepwell.config import limits
from stepwell.core.errors import ConflictError, GrantError, NotFoundError
from stepwell.core.process import budget
from stepwell.runtime.langgraph_api import assistants as presets
from stepwell.runtime.langgraph_api import thread_search
from stepwell.runtime.langgraph_api.assistants import Choices, Preset
from stepwell.runtime.langgraph_api.metadata import matches
from stepwell.server.auth.caller import Asking, Caller
from stepwell.server.http.json_list import Add, JsonList
from stepwell.server.http.routing import Body, api_router
from stepwell.server.langgraph.listing import (
    MOST_SELECTED,
    Json,
    Page,
    Shown,
    SortedPage,
    encoded,
    sorted_page,
)
from stepwell.server.langgraph.resolving import (
    UUID,
    default_assistant,
    default_assistants,
    resolve_assistant,
    skill_known_as,
)
from stepwell.server.langgraph.threads.threads import remove_crons, remove_threads
from stepwell.skills.reading.names import canonical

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
    select: list[_Field] | None = Field(None, max_length=MOST_SELECTED)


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
async def search_assistants(caller: Asking, body: AssistantSearch) -> JsonList:
    defaults = {preset.id: preset for preset in await default_assistants(caller)}

    async def show(assistant_id: str) -> Shown | None:
        preset = defaults.get(assistant_id) or await _usable(caller, assistant_id)
        return _shown(caller, preset) if preset else None

    found = await _sort_keys(caller, body, body.sort_by or "created_at")
    return sorted_page(dict(sorted(found.items())), body, show, body.select)


@router.post("/count")
async def count_assistants(caller: Asking, body: AssistantFilter) -> int:
    return len(await _sort_keys(caller, body, "created_at"))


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
async def list_versions(caller: Asking, assistant_id: str, body: VersionSearch) -> JsonList:
    """Newest first."""
    preset, found = await resolve_assistant(caller, assistant_id), 0

    async def item(number: int) -> bytes:
        nonlocal found
        version = await presets.version(caller.tenant, preset, number)
        if not (version and await matches(version.metadata, body.metadata)):
            return b""
        found += 1
        return encoded(_shown(caller, version)) if found > body.offset else b""

    async def fill(add: Add) -> None:
        for number in range(preset.newest, 0, -1):
            if found < body.offset + body.limit:
                await add(item(number))

    return JsonList(fill)


@router.delete("/{assistant_id}", status_code=HTTPStatus.NO_CONTENT)
async def delete_assistant(caller: Asking, assistant_id: str, delete_threads: bool = False) -> None:
    """Its crons go with it. Of threads and crons, only the caller's own are deleted."""
    preset = await _changeable(caller, assistant_id)
    await remove_crons(caller, caller.owns, lambda submission: submission.assistant == preset.id)
    if delete_threads:
        wanted = thread_search.Wanted(caller.user, caller.is_admin, {"assistant_id": preset.id})
        found = thread_search.find(caller.tenant, wanted)
        await remove_threads(caller, {thread.id: thread.user async for thread in found})
    await presets.delete(caller.tenant, preset)


async def _sort_keys(caller: Caller, wanted: AssistantFilter, by: str) -> dict[str, Any]:
    """Of the assistants that match, by id. Each may be a megabyte, so no more of it is kept."""
    found = {}

    async def note(preset: Preset | None) -> None:
        if (
            preset
            and (wanted.graph_id is None or preset.skill == canonical(wanted.graph_id))
            and (wanted.name or "").casefold() in preset.name.casefold()
            and await matches(preset.metadata, wanted.metadata)
        ):
            found[preset.id] = _shown(caller, preset)[by]

    for default in await default_assistants(caller):
        await note(default)
    for stored in await presets.ids(
        caller.tenant, None if caller.is_admin else [None, caller.user]
    ):
        async with budget.refunded():
            await note(await _usable(caller, stored))
    return found


async def _usable(caller: Caller, assistant_id: str) -> Preset | None:
    """It may have been deleted since it was listed, and its id taken by someone else."""
    preset = await presets.read(caller.tenant, assistant_id)
    return preset if preset and (preset.user is None or caller.owns(preset.user)) else None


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
