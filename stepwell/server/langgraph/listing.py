"""What the searches have in common: pages, sorting, chosen fields, and answers in plain JSON."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from fastapi import Response
from pydantic import Field

from stepwell.core.process import budget
from stepwell.server.http.json_list import Add, JsonList
from stepwell.server.http.routing import Body

MOST = 1000
"""Results of one request."""

MOST_SELECTED = 100
"""Fields in a `select`."""

Shown = dict[str, Any]


class Page(Body):
    limit: int = Field(10, ge=1, le=MOST)
    offset: int = Field(0, ge=0, le=2**31)


class SortedPage(Page):
    sort_order: Literal["asc", "desc"] | None = None


class Json(Response):
    """For data that is plain already."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return encoded(content)


def encoded(content: Any) -> bytes:
    """Its text is ASCII, since state may hold half a surrogate."""
    return json.dumps(content, default=datetime.isoformat, separators=(",", ":")).encode()


def selected(shown: Shown, fields: Sequence[str] | None) -> Shown:
    return {name: shown[name] for name in fields if name in shown} if fields else shown


def sorted_page(
    sort_keys: Mapping[str, Any],
    page: SortedPage,
    show: Callable[[str], Awaitable[Shown | None]],
    fields: Sequence[str] | None,
) -> JsonList:
    """`sort_keys` are by id, and None counts as the greatest. `show` reads one id in full."""
    ordered = sorted(
        sort_keys,
        key=lambda id: (sort_keys[id] is None, sort_keys[id]),
        reverse=page.sort_order != "asc",
    )
    end = page.offset + page.limit

    async def item(id: str) -> bytes:
        shown = await show(id)
        return await budget.compute(encoded, selected(shown, fields)) if shown else b""

    async def fill(add: Add) -> None:
        for id in ordered[page.offset : end]:
            await add(item(id))

    return JsonList(fill, {"x-pagination-next": str(end)} if end < len(ordered) else {})
