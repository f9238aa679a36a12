"""The SDK's `threads`, as records: making, changing, copying and removing them."""

import uuid
from contextlib import suppress
from datetime import timedelta
from http import HTTPStatus
from typing import Annotated, Any, Literal

from fastapi import Header, Response
from langgraph.types import StateUpdate
from pydantic import Field

from stepwell.client.internal.values import Summary
from stepwell.config import limits
from stepwell.core.errors import ConflictError, InvalidInputError, NotFoundError
from stepwell.core.process import budget
from stepwell.server.auth.caller import Asking, Caller
from stepwell.server.http.refusals import unsupported
from stepwell.server.http.routing import Body, api_router
from stepwell.server.langgraph.listing import MOST, Json, Shown
from stepwell.server.langgraph.snapshots import ThreadReader, shown_thread

router = api_router("/threads", "threads")


class Ttl(Body):
    ttl: float = Field(gt=0, le=limits.PAUSE_SECONDS // 60)
    """Minutes from the thread's last use."""
    strategy: Literal["delete", "keep_latest"] = "delete"


class ThreadChange(Body):
    metadata: dict[str, Any] | None = None
    ttl: Ttl | None = None

    @property
    def seconds(self) -> float | None:
        if self.ttl and self.ttl.strategy != "delete":
            raise unsupported("ttl.strategy", "Use 'delete', or call threads.prune.")
        return self.ttl.ttl * 60 if self.ttl else None


class SuperstepUpdate(Body):
    values: Any = None
    as_node: str
    command: Any = None


class Superstep(Body):
    updates: list[SuperstepUpdate] = Field(min_length=1, max_length=MOST)

    def as_updates(self) -> list[StateUpdate]:
        if any(update.command is not None for update in self.updates):
            raise unsupported("supersteps.updates.command", "Give values and as_node.")
        return [StateUpdate(update.values, update.as_node) for update in self.updates]


class NewThread(ThreadChange):
    thread_id: str | None = None
    if_exists: Literal["raise", "do_nothing"] | None = None
    supersteps: list[Superstep] | None = Field(None, max_length=MOST)
    """They need the skill's name as `graph_id` in the metadata."""


class Pruning(Body):
    thread_ids: list[str] = Field(max_length=MOST)
    strategy: Literal["delete", "keep_latest"] = "delete"


@router.post("")
async def create_thread(caller: Asking, body: NewThread) -> Json:
    name = _addressable(body.thread_id or str(uuid.uuid4()))
    supersteps = [superstep.as_updates() for superstep in body.supersteps or ()]
    is_new = await caller.app.thread_records.create(name, caller.user, body.metadata, body.seconds)
    thread = await caller.app.thread_index.read(name)
    if not is_new and not (body.if_exists == "do_nothing" and caller.owns(thread.user)):
        raise ConflictError(f"The thread id {name!r} is taken.", "Choose another, or leave it out.")
    if is_new and supersteps:
        try:
            await budget.aside(caller.app.state_editor.update(thread, supersteps))
        except BaseException:
            await caller.app.threads.delete(name)
            raise
    return await get_thread(caller, name)


@router.post("/prune")
async def prune_threads(caller: Asking, body: Pruning) -> dict[str, int]:
    """Threads that do not exist are passed over, so that the request can be repeated."""
    owners = {}
    for name in dict.fromkeys(body.thread_ids):
        with suppress(NotFoundError):
            owners[name] = (await caller.owned_thread(name)).user
    if body.strategy == "delete":
        await caller.app.delete_threads(owners)
    else:
        for name in owners:
            async with budget.refunded():
                thread = await _owned_thread(caller, name)
                await budget.aside(caller.app.state_editor.keep_latest(thread))
    return {"pruned_count": len(owners)}


@router.get("/{thread_id}")
async def get_thread(caller: Asking, thread_id: str, include: Literal["ttl"] | None = None) -> Json:
    thread = await open_thread(caller, thread_id)

    async def work() -> Json:
        state = await ThreadReader(caller.app).state_of(thread)
        ttl = {"ttl": _shown_ttl(thread)} if include else {}
        return await budget.compute(Json, shown_thread(thread) | state | ttl)

    return await budget.aside(work())


@router.patch("/{thread_id}")
async def update_thread(
    caller: Asking, thread_id: str, body: ThreadChange, prefer: Annotated[str, Header()] = ""
) -> Response:
    """The keys of `metadata` are merged into the thread's."""
    owner = (await open_thread(caller, thread_id)).user
    await caller.app.thread_records.update(thread_id, owner, body.metadata or {}, body.seconds)
    if "return=minimal" in prefer:
        return Response(status_code=HTTPStatus.NO_CONTENT)
    return await get_thread(caller, thread_id)


@router.delete("/{thread_id}", status_code=HTTPStatus.NO_CONTENT)
async def delete_thread(caller: Asking, thread_id: str) -> None:
    """Its runs are cancelled and go with it, as do its crons. Memories stay."""
    await caller.app.delete_threads({thread_id: (await caller.owned_thread(thread_id)).user})


@router.post("/{thread_id}/copy")
async def copy_thread(caller: Asking, thread_id: str) -> Json:
    source = await open_thread(caller, thread_id)
    async with budget.refunded():
        copy = await budget.aside(caller.app.state_editor.copy(source))
    return await get_thread(caller, copy)


async def open_thread(caller: Caller, thread_id: str) -> Summary:
    """One that the caller may read."""
    thread = await _owned_thread(caller, thread_id)
    await caller.open(thread_id, thread.created_at)
    return thread


async def _owned_thread(caller: Caller, thread_id: str) -> Summary:
    thread = await caller.app.thread_index.read(thread_id)
    caller.app.check_owner(thread, caller.owns)
    return thread


def _addressable(thread_id: str) -> str:
    if "/" in thread_id or thread_id in (".", ".."):
        raise InvalidInputError(
            f"The thread id {thread_id!r:.80} could not be named in a path.", "Leave out slashes."
        )
    return thread_id


def _shown_ttl(thread: Summary) -> Shown | None:
    if thread.ttl is None:
        return None
    expiry = thread.updated_at + timedelta(seconds=thread.ttl)
    return {"strategy": "delete", "ttl_minutes": thread.ttl / 60, "expires_at": expiry}
