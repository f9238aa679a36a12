"""A stored checkpoint: its place, its writes and its ancestors.

A record is a header, and a piece for each value, which is read only on demand.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata, writes_sort_key

from stepwell.core.json.plain import from_json, to_json
from stepwell.db.keys import decode, encode
from stepwell.graphs.private_api.checkpoints import delta_channels
from stepwell.graphs.private_api.names import NULL_TASK_ID
from stepwell.runtime.serialization.pieces import Piece, seal, unseal
from stepwell.runtime.serialization.serializer import StateSerializer


class Place(NamedTuple):
    """Where a checkpoint is in its thread."""

    namespace: str
    id: str

    @classmethod
    def parse(cls, member: str) -> Self:
        """From either spelling in `lua/lib/places.lua`."""
        first, second = map(decode, member.removeprefix("*").split(" "))
        return cls(second, first) if member.startswith("*") else cls(first, second)

    def __str__(self) -> str:
        return f"{encode(self.namespace)} {encode(self.id)}"


class Write(NamedTuple):
    task: str
    channel: str
    value: Piece


@dataclass(slots=True)
class Batch:
    """The writes of one call to `put_writes`, by their index."""

    task: str
    path: str
    run: str | None
    writes: dict[int, tuple[str, Piece]]

    def pack(self, serializer: StateSerializer) -> bytes:
        slots = [[index, channel] for index, (channel, _) in self.writes.items()]
        header = {"task": self.task, "path": self.path, "run": self.run, "writes": slots}
        return _pack(serializer, header, (value for _, value in self.writes.values()))

    @classmethod
    def unpack(cls, serializer: StateSerializer, data: bytes) -> Self:
        header, values = _unpack(serializer, data)
        slots = zip(header["writes"], values, strict=True)
        writes = {index: (channel, value) for (index, channel), value in slots}
        return cls(header["task"], header["path"], header["run"], writes)


@dataclass(slots=True)
class Record:
    """A checkpoint. `transcripts` has the length of each value that is a transcript's entries."""

    place: Place
    parent: str | None
    checkpoint: dict[str, Any]
    metadata: CheckpointMetadata
    values: dict[str, Piece]
    transcripts: dict[str, int]
    batches: dict[int, Batch] = field(default_factory=dict)

    @property
    def parent_place(self) -> Place | None:
        return Place(self.place.namespace, self.parent) if self.parent else None

    def writes(self) -> list[Write]:
        """The pending writes, in the order in which LangGraph applies them."""
        slots: dict[tuple[str, int], tuple[Any, Write]] = {}
        for batch in self.batches.values():
            # Writes that belong to no task are sent whole each time, and an edit may drop some.
            if batch.task == NULL_TASK_ID and 0 in batch.writes:
                slots = {at: slot for at, slot in slots.items() if at[0] != batch.task or at[1] < 0}
            for index, (channel, value) in batch.writes.items():
                # An error, interrupt or answer has a negative index and replaces the last one.
                if index < 0 or (batch.task, index) not in slots:
                    rank = writes_sort_key(batch.path, batch.task, index)
                    slots[batch.task, index] = rank, Write(batch.task, channel, value)
        return [write for _, write in sorted(slots.values())]

    def pack(self, serializer: StateSerializer) -> bytes:
        header = {
            "parent": self.parent,
            "checkpoint": self.checkpoint,
            "channels": list(self.values),
            "transcripts": self.transcripts,
        }
        metadata = Piece(serializer.text_of(self.metadata))
        return _pack(serializer, header, [metadata, *self.values.values()])

    @classmethod
    def unpack(
        cls, serializer: StateSerializer, member: bytes, data: bytes, batches: list[bytes]
    ) -> Self:
        header, (metadata, *values) = _unpack(serializer, data)
        return cls(
            Place.parse(member.decode()),
            header["parent"],
            header["checkpoint"],
            serializer.decode(metadata.template),
            dict(zip(header["channels"], values, strict=True)),
            header["transcripts"],
            {n: Batch.unpack(serializer, batch) for n, batch in enumerate(batches, 1) if batch},
        )


def _pack(serializer: StateSerializer, header: dict[str, Any], values: Iterable[Piece]) -> bytes:
    return seal(serializer.cipher, [Piece(to_json(header)), *values])


def _unpack(serializer: StateSerializer, data: bytes) -> tuple[dict[str, Any], list[Piece]]:
    header, *values = unseal(serializer.cipher, data)
    return from_json(header.template), values


def thread_in(config: RunnableConfig) -> str:
    return str(config["configurable"]["thread_id"])


def place_in(config: RunnableConfig) -> Place:
    """Its id is empty if the config names no checkpoint."""
    address = config["configurable"]
    return Place(address.get("checkpoint_ns") or "", str(address.get("checkpoint_id") or ""))


def config_of(thread: str, place: Place) -> RunnableConfig:
    address = {"thread_id": thread, "checkpoint_ns": place.namespace, "checkpoint_id": place.id}
    return {"configurable": address}


class Lineage:
    def __init__(self, records: Iterable[Record]) -> None:
        self.records = {record.place: record for record in records}
        self._delta_channels: dict[str, set[str]] = defaultdict(set)
        for place, record in self.records.items():
            self._delta_channels[place.namespace] |= delta_channels(record.metadata)

    def ancestors(self, place: Place) -> Iterator[Record]:
        record = self.records[place]
        while record.parent_place in self.records:
            record = self.records[record.parent_place]
            yield record

    def latest(self, places: Collection[Place]) -> list[Place]:
        """For each namespace, the newest of `places` that has no child among them."""
        parents = {self.records[place].parent_place for place in places}
        leaves = sorted(place for place in places if place not in parents)
        return list({place.namespace: place for place in leaves}.values())

    def needed_by(self, place: Place) -> Iterator[Place]:
        """The ancestors whose snapshots and writes rebuild the `DeltaChannel`s at `place`."""
        missing = self.replayed_channels(place)
        for ancestor in self.ancestors(place):
            if not missing:
                return
            yield ancestor.place
            missing -= ancestor.values.keys()

    def state_at(self, root: Place, *, with_edits: bool) -> set[Place]:
        """A root checkpoint, those of the subgraphs that go on from it, and what they rest on.

        `with_edits` adds the checkpoints back to the last that a run wrote, whose steps a journal
        may name.
        """
        tips = [root]
        for ancestor in self.ancestors(root) if with_edits else ():
            if self.records[tips[-1]].metadata.get("source") != "update":
                break
            tips.append(ancestor.place)
        for place in self.latest(self.records):
            # A subgraph that remembers between calls has no step's id in its namespace.
            remembers = ":" not in place.namespace
            is_pending = self.records[place].metadata.get("parents", {}).get("") == root.id
            if place.namespace and (remembers or is_pending):
                tips.append(place)
        return {*tips, *(ancestor for tip in tips for ancestor in self.needed_by(tip))}

    def replayed_channels(self, place: Place) -> set[str]:
        record = self.records[place]
        unstored: set[str] = record.checkpoint["channel_versions"].keys() - record.values.keys()
        return unstored & self._delta_channels[place.namespace]

    def before(self, root: Place) -> set[Place]:
        """The ancestors of a root checkpoint, and the checkpoints of the subgraphs they ran."""
        ancestors = {ancestor.place for ancestor in self.ancestors(root)}
        oldest = min(ancestors | {root})

        def ran_before(record: Record) -> bool:
            origin = Place("", record.metadata.get("parents", {}).get("", ""))
            # Where a prune has removed what started it, or the way there, only the clock can tell.
            is_known = origin in self.records and origin >= oldest
            return origin in ancestors if is_known else record.place.id < root.id

        nested = (record for record in self.records.values() if record.place.namespace)
        return ancestors | {record.place for record in nested if ran_before(record)}
