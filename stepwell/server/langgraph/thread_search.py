"""The SDK's `threads.search` and `threads.count`. State is read only where it is asked for."""

import asyncio
import re
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from pydantic import Field

from stepwell.core.errors import InvalidInputError
from stepwell.runtime import thread_search
from stepwell.runtime.metadata import checked_metadata, contains
from stepwell.runtime.state.views import aside
from stepwell.runtime.thread_search import SortBy, Summary, ThreadStatus, Wanted
from stepwell.server.caller import Asking, Caller
from stepwell.server.langgraph.listing import MOST, Json, Shown, SortedPage, selected
from stepwell.server.langgraph.snapshots import ThreadReader, shown_thread
from stepwell.server.refusals import unsupported
from stepwell.server.routing import Body, api_router

router = api_router("/threads", "threads")

_STATES_AT_ONCE = 16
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
    select: list[_Field] | None = None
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
async def search_threads(caller: Asking, body: ThreadSearch) -> Json:
    for name in {"config", "context"}.intersection(body.select or ()):
        raise unsupported(f"select={name}", "That belongs to each run, not to its thread.")
    return await aside(_search(caller, body))


@router.post("/count")
async def count_threads(caller: Asking, body: ThreadFilter) -> int:
    if not body.values:
        return await thread_search.count(caller.tenant, body.wanted(caller))

    async def count() -> int:
        candidates = thread_search.find(caller.tenant, body.wanted(caller))
        return sum([1 async for _ in _with_values(caller, candidates, body.values or {})])

    return await aside(count())


async def _search(caller: Caller, body: ThreadSearch) -> Json:
    skip = body.offset if body.values else 0
    candidates = thread_search.find(
        caller.tenant,
        body.wanted(caller, body.ids),
        body.sort_by or "created_at",
        body.sort_order or "desc",
        body.offset - skip,
    )
    if body.values:
        found = _with_values(caller, candidates, body.values)
    else:
        found = _shown(caller, _first(candidates, body.limit), with_state=body.shows_state)
    page = [body.shape(thread) async for thread in _first(found, skip + body.limit)]
    return Json(page[skip:])


async def _with_values(
    caller: Caller, candidates: AsyncIterator[Summary], values: dict[str, Any]
) -> AsyncIterator[Shown]:
    """State has no index, and may be encrypted, so each candidate's is read."""
    examined = 0
    async for thread in _shown(caller, candidates, with_state=True):
        if (examined := examined + 1) > MOST:
            raise InvalidInputError(
                f"A search by values reads the state of at most {MOST:,} threads. Narrow it by "
                "metadata, status or ids, or keep what you search by in the metadata."
            )
        if contains(thread["values"], values):
            yield thread


async def _shown(
    caller: Caller, threads: AsyncIterator[Summary], *, with_state: bool
) -> AsyncIterator[Shown]:
    reader = ThreadReader(caller.tenant)

    async def show(thread: Summary) -> Shown:
        return shown_thread(thread) | (await reader.state_of(thread) if with_state else {})

    while some := [thread async for thread in _first(threads, _STATES_AT_ONCE)]:
        for shown in await asyncio.gather(*map(show, some)):
            yield shown


async def _first(items: AsyncIterator[Any], count: int) -> AsyncIterator[Any]:
    async for item in items:
        yield item
        if (count := count - 1) == 0:
            return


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
