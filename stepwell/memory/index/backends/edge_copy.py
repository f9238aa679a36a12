"""Copying a shard of embedded Qdrant while it is in use.

Qdrant leaves deleted points in its log and its pages, and has no way to clear them. A new shard
that is given only the live points has never held them.
"""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import qdrant_edge as edge
from qdrant_edge import UpdateOperation

from stepwell.memory.index.backend import WORDS

_SLICE = 32
# A flush stops the loop: for its many fsyncs, and longer the more points it has to write.
_SLICES_A_FLUSH = 128


def create_shard(folder: Path, dimensions: dict[str, int]) -> edge.EdgeShard:
    """An empty shard, with a dense vector of each name and size."""
    folder.mkdir()
    cosine = edge.Distance.Cosine
    config = edge.EdgeConfig(
        vectors={name: edge.EdgeVectorParams(size, cosine) for name, size in dimensions.items()},
        sparse_vectors={WORDS: edge.EdgeSparseVectorParams(modifier=edge.Modifier.Idf)},
        optimizers=edge.EdgeOptimizersConfig(indexing_threshold=0),
    )
    return edge.EdgeShard.create(str(folder), config)


def dimensions_in(folder: Path) -> dict[str, int]:
    vectors = json.loads((folder / "edge_config.json").read_bytes())["vectors"]
    return {name: vector["size"] for name, vector in vectors.items()}


class ShardCopy:
    """A copy in the making, each of whose points is at all times the same as the original's."""

    def __init__(self, original: edge.EdgeShard, shard: edge.EdgeShard) -> None:
        self._original, self._shard = original, shard
        self._failure: Exception | None = None

    async def fill(self, on_progress: Callable[[], None]) -> None:
        """Copy every point. The copy is then whole and on disk, until the caller next waits."""
        for field, index in self._original.info().payload_schema.items():
            kind: Any = index.params or index.data_type
            self._shard.update(UpdateOperation.create_field_index(field, kind))
            await asyncio.sleep(0.001)
        start, slices = None, 0
        while self._failure is None:
            began = time.monotonic()
            page = edge.ScrollRequest(start, _SLICE, None, True, True)
            records, start = self._original.scroll(page)
            self._add(records)
            if start is None:
                self._shard.flush()
                return
            if (slices := slices + 1) % _SLICES_A_FLUSH == 0:
                self._shard.flush()
            on_progress()
            await asyncio.sleep(time.monotonic() - began)  # Requests get half of the loop.
        raise self._failure

    def follow(self, operation: UpdateOperation, ids: Sequence[str] | None) -> None:
        """Take over a change to the original. A failure here is the copy's, not the writer's.

        Points that are named by `ids` are copied, since an operation on one that is not here yet
        could have another outcome.
        """
        try:
            if ids is None:
                self._shard.update(operation)
            else:
                self._add(self._original.retrieve(list(ids), True, True))
        except Exception as error:  # noqa: BLE001 - Edge has no error classes of its own
            self.give_up(error)

    def give_up(self, cause: Exception) -> None:
        self._failure = cause

    def _add(self, records: Sequence[edge.Record]) -> None:
        points = [edge.Point(each.id, each.vector or {}, each.payload) for each in records]
        self._shard.update(UpdateOperation.upsert_points(points))
