"""One thread's records in Redis."""

from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from langgraph.checkpoint.base import CheckpointTuple

from stepwell.core.errors import ConflictError
from stepwell.core.process import budget
from stepwell.db.keys import encode
from stepwell.db.scripts import Sender
from stepwell.runtime.archive.packs import Packs, is_pointer
from stepwell.runtime.checkpoints import scripts
from stepwell.runtime.checkpoints.parts import Parts, Put, Splitter
from stepwell.runtime.checkpoints.recent import Reading
from stepwell.runtime.checkpoints.records import Batch, Lineage, Place, Record
from stepwell.runtime.fence import Fence
from stepwell.runtime.serialization.pieces import Piece, unseal_one
from stepwell.runtime.serialization.serializer import StateSerializer

_FIRST_PAGE = 16
_LARGEST_PAGE = 256
_MEMORY_A_STORED_BYTE = 4


class Bounds(NamedTuple):
    """A range of a thread's `order`, as ZREVRANGEBYLEX takes it."""

    upper: str
    lower: str

    @classmethod
    def of(
        cls, namespace: str | None, id: str | None = None, before: str | None = None
    ) -> "Bounds":
        """The checkpoints of one namespace or of all: that with `id`, or those `before` an id."""
        start = "*" if namespace is None else f"{encode(namespace)} "
        if id:
            return cls(f"({start}{encode(id)}!", f"[{start}{encode(id)}")
        return cls(f"({start}{encode(before) if before else chr(0x7F)}", f"[{start}")


class Tip(NamedTuple):
    """The checkpoint last read or written in a namespace, which the next one usually follows."""

    id: str
    versions: dict[str, Any]
    values: dict[str, Piece]
    entries: dict[str, list[Any]]


@dataclass
class Seen:
    """What spares later calls some work. It may be stale, so the scripts check what rests on it."""

    parts: set[bytes] = field(default_factory=set)
    tips: dict[str, Tip] = field(default_factory=dict)
    peeked: dict[Place, CheckpointTuple | None] = field(default_factory=dict)
    """What the next read may be given, unless a write comes first."""

    def tip_at(self, place: Place) -> Tip | None:
        tip = self.tips.get(place.namespace)
        return tip if tip and tip.id == place.id else None


@dataclass(frozen=True)
class Thread:
    id: str
    redis: Sender
    serializer: StateSerializer
    fence: Fence
    seen: Seen
    begin_reading: Callable[[], Reading]
    packs: Packs

    async def read(self, namespace: str, id: str | None) -> tuple[Record, Parts] | None:
        """The checkpoint with this id, or else the namespace's latest."""
        upper, lower = Bounds.of(namespace, id) if id else (None, None)
        reading = self.begin_reading()
        rows, found = await scripts.read(
            self.redis, self.id, upper, lower, 1, True, namespace, reading.held
        )
        return (await self._record(rows[0]), self._parts(found, reading)) if rows else None

    async def record(self, id: str | None) -> Record | None:
        """The root checkpoint with this id, or else the latest, without reading any part."""
        upper, lower = Bounds.of("", id) if id else (None, None)
        rows, _ = await scripts.read(self.redis, self.id, upper, lower, 1, with_parts=False)
        return await self._record(rows[0]) if rows else None

    async def records(
        self, bounds: Bounds, *, with_parts: bool = False, limit: int | None = None
    ) -> AsyncIterator[tuple[Record, Parts]]:
        """Newest first, in pages that start small, since most callers stop early."""
        size = _FIRST_PAGE
        while limit is None or limit > 0:
            size = min(size, limit or size)
            rows, found = await scripts.read(self.redis, self.id, *bounds, size, with_parts)
            parts = self._parts(found)
            for row in rows:
                yield await self._record(row), parts
            if len(rows) < size:
                return
            bounds = bounds._replace(upper=f"({rows[-1].member.decode()}")
            limit = limit and limit - size
            size = size if with_parts else min(size * 4, _LARGEST_PAGE)

    async def ancestry(self, place: Place | None) -> AsyncIterator[Record]:
        """The checkpoint at `place`, then its parent, and so on."""
        page: dict[Place, Record] = {}
        while place is not None:
            if place not in page:
                bounds = Bounds(f"[{place}", Bounds.of(place.namespace).lower)
                size = min(4 * len(page) or _FIRST_PAGE, _LARGEST_PAGE)
                rows, _ = await scripts.read(self.redis, self.id, *bounds, size, with_parts=False)
                records = [await self._record(row) for row in rows]
                page = {record.place: record for record in records}
            if place not in page:
                return
            yield page[place]
            place = page[place].parent_place

    async def lineage(self) -> Lineage:
        return Lineage([record async for record, _ in self.records(Bounds.of(None))])

    async def parts_of(self, pieces: Iterable[Piece]) -> Parts:
        if not (digests := {digest for piece in pieces for digest in piece.children}):
            return self._parts([])
        reading = self.begin_reading()
        found = await scripts.read_parts(self.redis, self.id, "parts", reading.held, digests)
        return self._parts(found, reading)

    async def own_parts(self, digests: Sequence[bytes]) -> list[Piece]:
        """These parts, with their holes unfilled."""
        if (found := await scripts.read_own_parts(self.redis, self.id, digests)) is None:
            raise self._changed()
        parts = dict(zip(digests, found, strict=True))
        if pointers := {digest: part for digest, part in parts.items() if is_pointer(part)}:
            parts |= await self.packs.fetch(pointers)
        return [unseal_one(self.serializer.cipher, parts[digest]) for digest in digests]

    def splitter(self) -> Splitter:
        return Splitter(self.serializer.cipher, self.seen.parts)

    async def write(self, splitter: Splitter, put: Put) -> bool:
        """False if a part that was seen is gone. Nothing is then stored, and all is forgotten."""
        self.seen.peeked.clear()
        if await splitter.store(self.packs, self.id, self.fence, put):
            self.seen.parts.update(splitter.new)
            return True
        self.seen.parts.clear()
        self.seen.tips.clear()
        return False

    async def copy(
        self, target: str, lineage: Lineage, places: Collection[Place], bare: Place | None = None
    ) -> None:
        """Copy these checkpoints to `target`, each with its writes, except for the `bare` one."""
        latest = set(lineage.latest(places))
        ordered = map(str, sorted(places, key=latest.__contains__))
        if not await scripts.copy(
            self.redis, self.id, self.fence, target, str(bare or ""), ordered
        ):
            raise self._changed()

    async def orphans(self) -> dict[Place, list[Batch]]:
        """Writes without a checkpoint: it is on its way, or its worker died first."""
        return {
            Place.parse(place): [Batch.unpack(self.serializer, each) for each in batches if each]
            for place, batches in await scripts.read_orphans(self.redis, self.id)
        }

    async def remove(
        self, lineage: Lineage, places: Set[Place], batches: Iterable[tuple[Place, int]] = ()
    ) -> None:
        """Remove these checkpoints with their writes, these batches, and the parts left unused."""
        if fields := [*map(str, places), *(f"{place} {n}" for place, n in batches)]:
            heirs = list(map(str, lineage.latest(lineage.records.keys() - places)))
            await scripts.remove(self.redis, self.id, self.fence, heirs, fields)

    async def roll_back_files(self, runs: Collection[str]) -> None:
        await scripts.roll_back_files(self.redis, self.id, self.fence, runs)

    async def prune_files(self) -> None:
        await scripts.prune_files(self.redis, self.id, self.fence)

    async def delete(self) -> None:
        await scripts.delete(self.redis, self.id, self.fence)

    async def _record(self, row: scripts.Row) -> Record:
        """Its metadata has whatever a request put in its config."""
        member, data, batches = row
        await budget.charge(_MEMORY_A_STORED_BYTE * (len(data) + sum(map(len, batches))))
        return Record.unpack(self.serializer, member, data, batches)

    def _parts(self, found: list[bytes] | None, reading: Reading | None = None) -> Parts:
        if found is None:
            raise self._changed()
        parts = Parts(self.serializer.cipher, self.packs, found, reading)
        self.seen.parts.update(parts.stored())
        return parts

    def _changed(self) -> ConflictError:
        return ConflictError(
            f"Some state of thread '{self.id}' is gone: it was just pruned or deleted, or Redis "
            "evicted it.",
            "Try again, and check that Redis runs with maxmemory-policy noeviction.",
        )
