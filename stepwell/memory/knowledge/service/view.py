"""One caller's view of a collection, in which each document is at one version."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from stepwell.core.errors import UnavailableError
from stepwell.memory.index.filters import Equals, Filter, OneOf, all_of
from stepwell.memory.index.points import Point, Scores
from stepwell.memory.knowledge.access import Demand
from stepwell.memory.knowledge.service.store import Head, Store, chunk_id, in_space

T = TypeVar("T")

_ATTEMPTS = 50


class _MovedError(Exception):
    """A writer got in the way, and the read must start again."""


@dataclass(frozen=True)
class Found:
    chunk: Point
    head: Head

    @property
    def text(self) -> str:
        return (self.chunk.text or "")[self.chunk.payload["shown_from"] :]


class View:
    def __init__(self, store: Store, space: str, demand: Demand) -> None:
        self._store, self._demand = store, demand
        self._readable = all_of(in_space(space), demand.readable())
        # Documents seen in mid-write. The search is held to the version that was then live.
        self._pinned: dict[str, Head] = {}

    async def read(self, reading: Callable[["View"], Awaitable[T]]) -> T:
        for _ in range(_ATTEMPTS):
            try:
                return await reading(self)
            except _MovedError:
                continue
        raise UnavailableError("The collection changes faster than it can be read.", "Try again.")

    async def search(self, query: str, depth: int) -> tuple[dict[str, Scores], dict[str, Found]]:
        where = Filter(
            must=[self._readable, *self._demand.wanted()],
            must_not=[self._outside(head) for head in self._pinned.values()],
        )
        scores = await self._store.chunks.scores(query, where, depth=depth, corpus=self._readable)
        chunks = await self._store.chunks.get(list(scores))
        documents = [chunk.payload["document"] for chunk in chunks]
        heads = await self._store.read_heads([*documents, *self._pinned])
        found = {
            chunk.id: Found(chunk, heads[key]) for chunk, key in zip(chunks, documents, strict=True)
        }
        moved = {key for key, head in self._pinned.items() if heads[key].version != head.version}
        moved |= {each.head.entry.key for each in found.values() if not self._is_live(each)}
        if moved or len(chunks) < len(scores):
            self._pinned |= {key: heads[key] for key in moved}
            raise _MovedError
        return scores, found

    async def compare(self, found: Found, ids: Sequence[str]) -> dict[str, Scores]:
        if scores := await self._store.chunks.likeness(found.chunk, ids, corpus=self._readable):
            return scores
        raise _MovedError

    async def whole_text(self, head: Head) -> str:
        ids = [chunk_id(head.entry.key, place.digest) for place in head.places]
        chunks = await self._store.chunks.get(ids)
        if len(chunks) < len(ids):
            raise _MovedError
        pieces = zip(head.places, chunks, strict=True)
        return "".join(place.gap + _own_text(chunk) for place, chunk in pieces).strip("\n")

    def _is_live(self, found: Found) -> bool:
        payload = found.chunk.payload
        return found.head.has(payload["digest"]) and self._demand.admits(
            found.head.access, payload["own_facets"]
        )

    def _outside(self, head: Head) -> Filter:
        """The chunks of a document that its live version does not offer to this caller."""
        live = OneOf("digest", [place.digest for place in head.places])
        return Filter(
            must=[Equals("document", head.entry.key)],
            must_not=[all_of(live, *self._demand.unmet_by(head.access))],
        )


def _own_text(chunk: Point) -> str:
    return (chunk.text or "")[chunk.payload["own_from"] :]
