"""What is kept about the caller's user and groups, and erasing a user."""

from typing import Any, TypedDict

from pydantic import Field

from stepwell.client.erasure import Erased
from stepwell.core.errors import GrantError, InvalidInputError, NotFoundError
from stepwell.core.memories import Memory, MemoryKind
from stepwell.server.auth.access import GROUPS_HEADER, USER_HEADER
from stepwell.server.auth.caller import Asking, Caller
from stepwell.server.http.routing import Body, api_router

router = api_router("/v1", "memory")


class NewMemory(Body):
    text: str
    kind: MemoryKind = "fact"
    key: str | None = None
    """It supersedes the earlier memory with this key."""
    group: str | None = None
    """Keep it for one of the caller's groups, and not for the user."""
    valid_from: str | None = None
    expires_at: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)


class Recall(Body):
    query: str
    k: int = 10
    kind: MemoryKind | None = None
    as_of: str | None = None


class Erasure(Body):
    user: str


class Owner(TypedDict):
    """Whose memories: a user's, or else a group's."""

    user: str | None
    group: str | None


@router.post("/memories")
async def remember(caller: Asking, body: NewMemory) -> Memory:
    return await caller.app.memory.remember(
        **body.model_dump(exclude={"group"}), **_owner(caller, body.group)
    )


@router.get("/memories")
async def list_memories(
    caller: Asking,
    group: str | None = None,
    kind: MemoryKind | None = None,
    as_of: str | None = None,
) -> list[Memory]:
    """All that holds now, or held `as_of`, oldest first."""
    return await caller.app.memory.list(kind=kind, as_of=as_of, **_owner(caller, group))


@router.get("/memories/history")
async def memory_history(
    caller: Asking, key: str | None = None, group: str | None = None
) -> list[Memory]:
    """Every version of a key. Without one, all memories past and present."""
    return await caller.app.memory.history(key, **_owner(caller, group))


@router.post("/memories/recall")
async def recall(caller: Asking, body: Recall) -> list[Memory]:
    """The best answers among the memories of the caller's user and groups."""
    user = caller.user if caller.groups else _owner(caller, None)["user"]
    return await caller.app.memory.recall(**body.model_dump(), user=user, groups=caller.groups)


@router.delete("/memories/{memory_id}", status_code=204)
async def forget(caller: Asking, memory_id: str, group: str | None = None) -> None:
    if not await caller.app.memory.forget(memory_id, **_owner(caller, group)):
        raise NotFoundError(
            f"There is no memory {memory_id!r:.80}.", "GET /v1/memories lists them."
        )


@router.post("/erase")
async def erase(caller: Asking, body: Erasure) -> Erased:
    """Stop a user's runs, and delete everything that is held on them."""
    if not caller.owns(body.user):
        raise GrantError(
            "Only an admin may erase another user.", f"Name this one in {USER_HEADER}."
        )
    return await caller.app.erase(user=body.user)


def _owner(caller: Caller, group: str | None) -> Owner:
    if group is None and caller.user is None:
        raise InvalidInputError("Memories are a user's.", f"Name one in the header {USER_HEADER}.")
    if group is not None and not (caller.is_admin or group in caller.groups):
        raise GrantError(
            f"The caller is not in the group {group!r:.80}. A service names groups in "
            f"{GROUPS_HEADER}, and a user's key is created with them."
        )
    return {"user": caller.user if group is None else None, "group": group}
