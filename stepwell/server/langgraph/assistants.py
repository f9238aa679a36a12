"""The SDK's `assistants`: each live skill's default, and the assistants that clients make."""

import uuid
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any, Literal

from pydantic import Field

from stepwell.client.internal.values import ASSISTANT_ID, Assistant, Choices, Wanted
from stepwell.config import limits
from stepwell.core.errors import ConflictError, GrantError, NotFoundError
from stepwell.core.json.metadata import matches
from stepwell.server.auth.caller import Asking, Caller
from stepwell.server.http.json_list import Add, JsonList
from stepwell.server.http.routing import Body, api_router
from stepwell.server.langgraph.listing import (
    MOST_SELECTED,
    Json,
    Page,
    Search,
    Shown,
    SortedPage,
    encoded,
)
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
            given["skill"] = (await caller.app.assistants.default(self.graph_id)).skill
        return {name: value for name, value in given.items() if name in Choices.model_fields}


class NewAssistant(AssistantChange):
    graph_id: str
    assistant_id: str | None = Field(None, pattern=ASSISTANT_ID)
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
    is_a_skills = await caller.app.assistants.skill_known_as(name) is not None
    is_new = not is_a_skills and await caller.app.assistants.create(name, caller.user, choices)
    taken = ConflictError(f"The assistant id {name} is taken.", "Choose another, or leave it out.")
    if not is_new and body.if_exists != "do_nothing":
        raise taken
    try:
        return Json(_shown(caller, await caller.assistant(name)))
    except NotFoundError:
        raise taken from None


@router.post("/search")
async def search_assistants(caller: Asking, body: AssistantSearch) -> JsonList:
    return await (await _search(caller, body)).page(body, body.sort_by, body.select)


@router.post("/count")
async def count_assistants(caller: Asking, body: AssistantFilter) -> int:
    return await (await _search(caller, body)).count()


@router.get("/{assistant_id}")
async def get_assistant(caller: Asking, assistant_id: str) -> Json:
    return Json(_shown(caller, await caller.assistant(assistant_id)))


@router.patch("/{assistant_id}")
async def update_assistant(caller: Asking, assistant_id: str, body: AssistantChange) -> Json:
    """Add a version. Metadata is merged, and anything else that is given is replaced."""
    changes = await body.choices(caller)
    return await _change(caller, assistant_id, lambda it: caller.app.assistants.revise(it, changes))


@router.post("/{assistant_id}/latest")
async def choose_version(caller: Asking, assistant_id: str, body: VersionChoice) -> Json:
    return await _change(
        caller, assistant_id, lambda it: caller.app.assistants.choose(it, body.version)
    )


@router.post("/{assistant_id}/versions")
async def list_versions(caller: Asking, assistant_id: str, body: VersionSearch) -> JsonList:
    """Newest first."""
    assistant, found = await caller.assistant(assistant_id), 0

    async def item(number: int) -> bytes:
        nonlocal found
        version = await caller.app.assistants.version(assistant, number)
        if not (version and await matches(version.metadata, body.metadata)):
            return b""
        found += 1
        return encoded(_shown(caller, version)) if found > body.offset else b""

    async def fill(add: Add) -> None:
        for number in range(assistant.newest, 0, -1):
            if found < body.offset + body.limit:
                await add(item(number))

    return JsonList(fill)


@router.delete("/{assistant_id}", status_code=HTTPStatus.NO_CONTENT)
async def delete_assistant(caller: Asking, assistant_id: str, delete_threads: bool = False) -> None:
    """Its crons go with it. Of threads and crons, only the caller's own are deleted."""
    assistant = await _changeable(caller, assistant_id)
    await caller.app.crons.delete_where(caller.owns, lambda it: it.assistant == assistant.id)
    if delete_threads:
        wanted = Wanted(caller.user, caller.is_admin, {"assistant_id": assistant.id})
        found = caller.app.thread_index.find(wanted)
        await caller.app.delete_threads({thread.id: thread.user async for thread in found})
    await caller.app.assistants.delete(assistant.id, assistant.user)


async def _search(caller: Caller, wanted: AssistantFilter) -> Search:
    assistants = caller.app.assistants
    defaults = {assistant.id: assistant for assistant in await assistants.defaults()}

    async def show(id: str) -> Shown | None:
        found = defaults.get(id) or await assistants.usable(id, caller.owns)
        if found is None or (wanted.name or "").casefold() not in found.name.casefold():
            return None
        fits = wanted.graph_id is None or found.skill == canonical(wanted.graph_id)
        return _shown(caller, found) if fits else None

    stored = await assistants.ids(None if caller.is_admin else [None, caller.user])
    return Search({*defaults, *stored}, show, wanted.metadata)


async def _changeable(caller: Caller, assistant_id: str) -> Assistant:
    assistant = await caller.assistant(assistant_id)
    if assistant.is_default:
        raise ConflictError(
            f"This is the default assistant of skill {assistant.skill!r}, which changes only when "
            "the skill is published or retired.",
            "Create an assistant of your own.",
        )
    if not caller.owns(assistant.user):
        raise GrantError(
            f"Assistant {assistant.id} is shared by the tenant, and no one user may change it.",
            "Use an admin key, or create an assistant of your own.",
        )
    return assistant


async def _change(
    caller: Caller, assistant_id: str, write: Callable[[Assistant], Awaitable[bool]]
) -> Json:
    while not await write(await _changeable(caller, assistant_id)):
        pass  # Another change came between the read and the write.
    return await get_assistant(caller, assistant_id)


def _shown(caller: Caller, assistant: Assistant) -> Shown:
    """Whoever may only use an assistant does not see its prompts and settings."""
    is_own = caller.owns(assistant.user)
    return {
        "assistant_id": assistant.id,
        "graph_id": assistant.skill,
        "name": assistant.name,
        "description": assistant.description,
        "config": assistant.config if is_own else {},
        "context": assistant.context if is_own else {},
        "metadata": assistant.metadata,
        "version": assistant.version,
        "created_at": assistant.created_at,
        "updated_at": assistant.updated_at,
    }
