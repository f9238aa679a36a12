"""Qdrant inside this process: one shard for each collection.

Edge holds the GIL, so a thread would gain nothing and its calls run on the event loop. Each must
therefore be short. That is why no HNSW graph is ever built: searches scan what their filter admits.
"""

import asyncio
import fcntl
import json
import os
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import qdrant_edge as edge
from qdrant_edge import UpdateOperation

from stepwell.core.errors import ConflictError, UnavailableError
from stepwell.memory.index import filters
from stepwell.memory.index.backend import WORDS, Label, Payload, Row, Sparse, Vector
from stepwell.memory.index.filters import Filter
from stepwell.memory.index.points import FieldType

_LABEL = "label.json"
_FLUSH_SECONDS = 2
_FIELD_TYPES: dict[FieldType, Any] = {
    "tenant": edge.KeywordIndexParams(is_tenant=True),
    "keyword": edge.PayloadSchemaType.Keyword,
    "integer": edge.PayloadSchemaType.Integer,
    "float": edge.PayloadSchemaType.Float,
    "bool": edge.PayloadSchemaType.Bool,
}


class EdgeBackend:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder = folder
        self._shards: dict[str, edge.EdgeShard] = {}
        self._flushed: dict[str, float] = {}
        self._lock = (folder / "lock").open("w")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise ConflictError(
                f"Another memory service is using {folder}. Stop it (`stepwell down` stops an "
                "embedded one), or reach it by setting STEPWELL_MEMORY_URL."
            ) from None
        labels = list(folder.glob(f"*/{_LABEL}"))
        try:
            for label in labels:  # Before any is loaded, which rewrites its files.
                _label_in(label)
        except ConflictError:
            self._lock.close()
            raise
        for label in labels:
            self._shards[label.parent.name] = _load(label.parent)

    async def names(self) -> list[str]:
        return sorted(self._shards)

    async def label(self, name: str) -> Label | None:
        path = self._folder / name / _LABEL
        return _label_in(path) if path.exists() else None

    async def create(self, name: str, label: Label, dimensions: int) -> None:
        if await self.label(name):
            return
        # The label is written last, so a folder without one is what a crash left half made.
        path = self._folder / name
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir()
        config = edge.EdgeConfig(
            vectors={label.vector: edge.EdgeVectorParams(dimensions, edge.Distance.Cosine)},
            sparse_vectors={WORDS: edge.EdgeSparseVectorParams(modifier=edge.Modifier.Idf)},
            optimizers=edge.EdgeOptimizersConfig(indexing_threshold=0),
        )
        self._shards[name] = edge.EdgeShard.create(str(path), config)
        self._shards[name].flush()
        await self.relabel(name, label)

    async def relabel(self, name: str, label: Label) -> None:
        draft = self._folder / name / f"{_LABEL}.new"
        with draft.open("w") as file:
            json.dump(label._asdict(), file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(draft.with_name(_LABEL))

    async def index_fields(self, name: str, fields: Mapping[str, FieldType]) -> None:
        for field in fields.keys() - self._shards[name].info().payload_schema.keys():
            kind = _FIELD_TYPES[fields[field]]
            await self._write(name, UpdateOperation.create_field_index(field, kind))

    async def add_vector(self, name: str, vector: str, dimensions: int) -> None:
        if vector not in self._dense_vectors(name):
            cosine = edge.Distance.Cosine
            await self._write(name, UpdateOperation.create_dense_vector(vector, dimensions, cosine))

    async def keep_vector(self, name: str, vector: str) -> None:
        for other in self._dense_vectors(name) - {vector}:
            await self._write(name, UpdateOperation.delete_vector_name(other))

    async def upsert(
        self, name: str, rows: Sequence[Row], *, replace: bool, only_if: Filter | None
    ) -> None:
        points = [edge.Point(row.id, _vectors(row), row.payload) for row in rows]
        mode = None if replace else edge.UpdateMode.InsertOnly
        condition = _filter(only_if) if only_if else None
        await self._write(name, UpdateOperation.upsert_points(points, condition, mode))

    async def set_vectors(self, name: str, rows: Sequence[Row]) -> None:
        present = {row.id for row in await self.get(name, [row.id for row in rows])}
        points = [edge.PointVectors(row.id, _vectors(row)) for row in rows if row.id in present]
        await self._write(name, UpdateOperation.update_vectors(points))

    async def set_payload(self, name: str, where: Filter, payload: Payload) -> None:
        await self._write(name, UpdateOperation.set_payload_by_filter(_filter(where), payload))

    async def delete(self, name: str, where: Filter) -> None:
        await self._write(name, UpdateOperation.delete_points_by_filter(_filter(where)))

    async def get(self, name: str, ids: Sequence[str]) -> list[Row]:
        return [_row(record) for record in self._shards[name].retrieve(list(ids), True, False)]

    async def vector(self, name: str, id: str, using: str) -> list[float] | None:
        found: list[Any] = self._shards[name].retrieve([id], False, [using])
        return (found[0].vector or {}).get(using) if found else None

    async def scroll(
        self, name: str, where: Filter, limit: int, start: str | None, fields: Sequence[str] | None
    ) -> tuple[list[Row], str | None]:
        payload = True if fields is None else list(fields) or False
        request = edge.ScrollRequest(start, limit, _filter(where), payload, False)
        records, following = self._shards[name].scroll(request)
        return [_row(record) for record in records], None if following is None else str(following)

    async def count(self, name: str, where: Filter) -> int:
        return self._shards[name].count(edge.CountRequest(True, _filter(where)))

    async def distinct(self, name: str, field: str, where: Filter, limit: int) -> list[str]:
        found = self._shards[name].facet(edge.FacetRequest(field, limit, False, _filter(where)))
        return [str(hit.value) for hit in found.hits if hit.count]

    async def nearest(
        self, name: str, using: str, query: Vector, where: Filter, limit: int, corpus: Filter | None
    ) -> dict[str, float]:
        request = edge.QueryRequest(
            limit,
            query=edge.Query.Nearest(_vector(query), using),
            filter=_filter(where),
            params=edge.SearchParams(idf=edge.IdfParams(_filter(corpus))) if corpus else None,
            with_payload=False,
        )
        return {str(point.id): point.score for point in self._shards[name].query(request)}

    async def aclose(self) -> None:
        while self._shards:
            self._shards.popitem()[1].close()
        self._lock.close()

    def _dense_vectors(self, name: str) -> set[str]:
        return set(json.loads((self._folder / name / "edge_config.json").read_bytes())["vectors"])

    async def _write(self, name: str, operation: UpdateOperation) -> None:
        shard = self._shards[name]
        try:
            shard.update(operation)
            # A flush holds the GIL while it waits for the disk, so it is rare, and only shortens
            # the log to replay. What makes a write last is the log, which a thread can sync.
            if time.monotonic() - self._flushed.get(name, 0) > _FLUSH_SECONDS:
                shard.flush()
                self._flushed[name] = time.monotonic()
            await asyncio.to_thread(_sync, self._folder / name / "wal")
        except Exception as error:  # Edge has no error classes of its own.
            raise UnavailableError(
                f"Qdrant could not write to {self._folder / name}: {error}. "
                "Check that the disk has room, then try again."
            ) from error


def _label_in(path: Path) -> Label:
    return Label.read(path.parent.name, json.loads(path.read_bytes()))


def _load(folder: Path) -> edge.EdgeShard:
    try:
        shard = edge.EdgeShard.load(str(folder))
        shard.optimize()  # Gives back the room of deleted points, while nobody is waiting yet.
    except Exception as error:  # Edge has no error classes of its own.
        raise UnavailableError(
            f"Qdrant could not open {folder}: {error}. "
            "Check that the disk has room, or restore a backup."
        ) from error
    return shard


def _sync(folder: Path) -> None:
    # A file that is renamed meanwhile turns up in the next listing.
    synced: set[Path] = set()
    while pending := {folder, *folder.iterdir()} - synced:
        for path in pending:
            with suppress(FileNotFoundError):
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)
        synced |= pending


def _row(record: edge.Record) -> Row:
    return Row(str(record.id), record.payload or {})


def _vector(vector: Vector) -> Any:
    return edge.SparseVector(*vector) if isinstance(vector, Sparse) else vector


def _vectors(row: Row) -> dict[str, Any]:
    return {name: _vector(vector) for name, vector in row.vectors.items()}


def _filter(where: Filter) -> edge.Filter:
    return edge.Filter(
        must=[_condition(each) for each in where.must] or None,
        should=[_condition(each) for each in where.any] or None,
        must_not=[_condition(each) for each in where.must_not] or None,
    )


def _condition(condition: filters.Condition) -> Any:
    match condition:
        case filters.Equals(field, value):
            # Edge takes Python's True for the integer 1, but recognises NumPy's.
            exact: Any = np.bool_(value) if isinstance(value, bool) else value
            return edge.FieldCondition(field, match=edge.MatchValue(exact))
        case filters.OneOf(field, values):
            any_of: list[Any] = list(values)
            return edge.FieldCondition(field, match=edge.MatchAny(any_of))
        case filters.Range(field, gt, gte, lt, lte):
            return edge.FieldCondition(field, range=edge.RangeFloat(gte, gt, lte, lt))
        case filters.Missing(field):
            return edge.IsEmptyCondition(field)
        case filters.HasId(ids):
            return edge.HasIdCondition(set(ids))
        case filters.HasVector(name):
            return edge.HasVectorCondition(name)
        case Filter():
            return _filter(condition)
