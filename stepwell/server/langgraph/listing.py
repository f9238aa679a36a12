"""What the searches have in common: pages, sorting, chosen fields, and answers in plain JSON."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from stepwell.core.json.metadata import matches
from stepwell.core.process import budget
from stepwell.server.http.responses import JsonList, encoded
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


def selected(shown: Shown, fields: Sequence[str] | None) -> Shown:
    return {name: shown[name] for name in fields if name in shown} if fields else shown


@dataclass(frozen=True)
class Search:
    """A search among things that may each be megabytes, and so are read one at a time."""

    ids: Iterable[str]
    show: Callable[[str], Awaitable[Shown | None]]
    """Reads one. It gives None for one that is gone, or that is not wanted."""
    metadata: Mapping[str, Any] | None

    async def count(self) -> int:
        return len(await self._sort_keys("created_at"))

    async def page(
        self, page: SortedPage, by: str | None, fields: Sequence[str] | None
    ) -> JsonList:
        """In the order of the field `by`, in which None counts as the greatest."""
        keys = await self._sort_keys(by or "created_at")
        ordered = sorted(
            keys, key=lambda id: (keys[id] is None, keys[id]), reverse=page.sort_order != "asc"
        )
        end = page.offset + page.limit

        async def item(id: str) -> bytes:
            shown = await self.show(id)
            return await budget.compute(encoded, selected(shown, fields)) if shown else b""

        following = {"x-pagination-next": str(end)} if end < len(ordered) else {}
        return JsonList.of(ordered[page.offset : end], item, following)

    async def _sort_keys(self, by: str) -> dict[str, Any]:
        found = {}

        async def note(id: str) -> None:
            if (shown := await self.show(id)) and await matches(shown["metadata"], self.metadata):
                found[id] = shown[by]

        for id in sorted(self.ids):
            async with budget.refunded():
                await note(id)
        return found
