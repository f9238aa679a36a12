"""The SDK's `threads.search` and `threads.count`. State is read only where it is asked for."""

import re
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from stepwell.client.internal.values import SortBy, Summary, ThreadStatus, Wanted
from stepwell.core.errors import InvalidInputError
from stepwell.core.json.metadata import checked_metadata, matches
from stepwell.core.json.plain import json_size
from stepwell.core.process import budget
from stepwell.server.auth.caller import Asking, Caller
from stepwell.server.http.json_list import Add, JsonList
from stepwell.server.http.refusals import unsupported
from stepwell.server.http.routing import Body, api_router
from stepwell.server.langgraph.listing import (
    MOST,
    MOST_SELECTED,
    Shown,
    SortedPage,
    encoded,
    selected,
)
from stepwell.server.langgraph.snapshots import ThreadReader, shown_thread

router = api_router("/threads", "threads")

_OF_STATE = {"values", "interrupts"}
_PATH_PART = r"\.([^.\[\]]+)|\[(-?[0-9]{1,9})\]"

_Path = Annotated[
    str, Field(pattern=rf"^(values|metadata|interrupts)({_PATH_PART})*$", max_length=500)
]
_Field = Literal[
    "thread_id",
    "created_at",
    "updated_at",
    "metadata",
    "status",
    "values",
    "interrupts",
    "config",
    "context",
]


class ThreadFilter(Body):
    metadata: dict[str, Any] | None = None
    values: dict[str, Any] | None = None
    status: ThreadStatus | None = None

    def wanted(self, caller: Caller, ids: list[str] | None = None) -> Wanted:
        metadata = checked_metadata(self.metadata)
        groups = None if caller.is_admin else caller.groups
        return Wanted(caller.user, caller.is_admin, metadata, self.status, ids or None, groups)


class ThreadSearch(ThreadFilter, SortedPage):
    ids: list[str] | None = Field(None, max_length=MOST)
    sort_by: SortBy | None = None
    select: list[_Field] | None = Field(None, max_length=MOST_SELECTED)
    extract: dict[str, _Path] | None = Field(None, max_length=10)
    """Names for paths such as `values.messages[-1].content`."""

    @property
    def shows_state(self) -> bool:
        extracted = {re.split(r"[.\[]", path)[0] for path in (self.extract or {}).values()}
        return not self.select or bool(_OF_STATE & {*self.select, *extracted})

    def shape(self, thread: Shown) -> Shown:
        shown = selected(thread, self.select and [*self.select, "error"])
        paths = (self.extract or {}).items()
        extracted = {name: _at(thread, path) for name, path in paths}
        return shown | {"extracted": extracted} if extracted else shown


@router.post("/search")
async def search_threads(caller: Asking, body: ThreadSearch) -> JsonList:
    for name in {"config", "context"}.intersection(body.select or ()):
        raise unsupported(f"select={name}", "That belongs to each run, not to its thread.")
    return JsonList(lambda add: budget.aside(_search(caller, body, add)))


@router.post("/count")
async def count_threads(caller: Asking, body: ThreadFilter) -> int:
    if not body.values:
        return await caller.app.thread_index.count(body.wanted(caller))
    candidates = caller.app.thread_index.find(body.wanted(caller))
    return len(await budget.aside(_with_values(caller, candidates, body.values, MOST + 1)))


async def _search(caller: Caller, body: ThreadSearch, add: Add) -> None:
    reader, app = ThreadReader(caller.app), caller.app
    wanted, offset = body.wanted(caller, body.ids), body.offset
    order = (body.sort_by or "created_at", body.sort_order or "desc")
    if body.values:  # All are found first, so that too wide a search is refused, and not cut off.
        candidates = app.thread_index.find(wanted, *order)
        ids = await _with_values(caller, candidates, body.values, offset + body.limit)
        if not ids[offset:]:
            return
        wanted, offset = replace(wanted, ids=ids[offset:]), 0

    async def item(thread: Summary) -> bytes:
        state = await _state_of(caller, reader, thread) if body.shows_state else {}
        if state is None:
            return b""
        shown = body.shape(shown_thread(thread) | state)
        for extracted in shown.get("extracted", {}).values():  # Each may be the whole state.
            await budget.charge(3 * await budget.compute(json_size, extracted))
        return await budget.compute(encoded, shown)

    left = body.limit
    async for thread in app.thread_index.find(wanted, *order, offset):
        await add(item(thread))
        if not (left := left - 1):
            return


async def _with_values(
    caller: Caller, candidates: AsyncIterator[Summary], values: dict[str, Any], most: int
) -> list[str]:
    """State has no index, and may be encrypted, so each candidate's is read."""
    reader, examined = ThreadReader(caller.app), 0
    found: list[str] = []

    async def has_values(thread: Summary) -> bool:
        state = await _state_of(caller, reader, thread)
        return state is not None and await matches(state["values"], values)

    async for thread in candidates:
        if (examined := examined + 1) > MOST:
            raise InvalidInputError(
                f"A search by values reads the state of at most {MOST:,} threads.",
                "Narrow it by metadata, status or ids, or keep what you search by in the metadata.",
            )
        async with budget.refunded():
            found += [thread.id] if await has_values(thread) else []
        if len(found) == most:
            break
    return found


async def _state_of(caller: Caller, reader: ThreadReader, thread: Summary) -> Shown | None:
    """None if a run has restricted the thread since it was found."""
    state = await reader.state_of(thread)
    return state if await caller.may_read(thread.id, thread.created_at) else None


def _at(value: Any, path: str) -> Any:
    """None where the path leads nowhere."""
    for key, index in re.findall(_PATH_PART, f".{path}"):
        if key and isinstance(value, dict):
            value = value.get(key)
        elif index and isinstance(value, list) and -len(value) <= int(index) < len(value):
            value = value[int(index)]
        else:
            return None
    return value
