"""A stored checkpoint and its writes: a header, and a piece for each value, read only on demand."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from langgraph.checkpoint.base import CheckpointMetadata, writes_sort_key

from stepwell.core.json.plain import from_json, to_json
from stepwell.db.keys import decode, encode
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
        metadata = Piece(serializer.encode(self.metadata).text)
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
