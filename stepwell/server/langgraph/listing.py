"""What the searches have in common: pages, sorting, chosen fields, and answers in plain JSON."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Literal

from fastapi import Response
from pydantic import Field

from stepwell.server.routing import Body

MOST = 1000
"""Results of one request."""

Shown = dict[str, Any]


class Page(Body):
    limit: int = Field(10, ge=1, le=MOST)
    offset: int = Field(0, ge=0, le=2**31)


class SortedPage(Page):
    sort_order: Literal["asc", "desc"] | None = None


class Json(Response):
    """For data that is plain already. Its text is ASCII, since state may hold half a surrogate."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return json.dumps(content, default=datetime.isoformat, separators=(",", ":")).encode()


def selected(shown: Shown, fields: Sequence[str] | None) -> Shown:
    return {name: shown[name] for name in fields if name in shown} if fields else shown


def sorted_page(
    everything: Iterable[Shown], page: SortedPage, by: str, fields: Sequence[str] | None
) -> Json:
    """What has no value to sort by counts as the greatest."""
    ordered = sorted(
        everything,
        key=lambda shown: (shown[by] is None, shown[by]),
        reverse=page.sort_order != "asc",
    )
    end = page.offset + page.limit
    headers = {"x-pagination-next": str(end)} if end < len(ordered) else {}
    return Json([selected(shown, fields) for shown in ordered[page.offset : end]], headers=headers)
