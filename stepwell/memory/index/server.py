"""A Qdrant server, through qdrant-client. Several memory services may share it."""

from collections.abc import Awaitable, Mapping, Sequence
from http import HTTPStatus
from typing import Any, TypeVar

from qdrant_client import AsyncQdrantClient, models
from qdrant_client.http.exceptions import ResponseHandlingException, UnexpectedResponse

from stepwell.core.errors import UnavailableError
from stepwell.memory.index import filters
from stepwell.memory.index.backend import WORDS, Label, OutageError, Payload, Row, Sparse, Vector
from stepwell.memory.index.filters import Filter
from stepwell.memory.index.points import FieldType

T = TypeVar("T")

_FIELD_TYPES: dict[FieldType, Any] = {
    "tenant": models.KeywordIndexParams(type=models.KeywordIndexType.KEYWORD, is_tenant=True),
    "keyword": models.PayloadSchemaType.KEYWORD,
    "integer": models.PayloadSchemaType.INTEGER,
    "float": models.PayloadSchemaType.FLOAT,
    "bool": models.PayloadSchemaType.BOOL,
}
# Writes pass through a shard's leader, so that a conditional one has a single winner.
_WRITE: dict[str, Any] = {"wait": True, "ordering": models.WriteOrdering.MEDIUM}
_PASSING = {HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT}


class ServerBackend:
    def __init__(self, client: AsyncQdrantClient, prefix: str) -> None:
        self._client = client
        self._prefix = f"{prefix}."

    @classmethod
    def at(cls, url: str, api_key: str | None, prefix: str) -> "ServerBackend":
        client = AsyncQdrantClient(url, api_key=api_key, timeout=60, check_compatibility=False)
        return cls(client, prefix)

    async def names(self) -> list[str]:
        listed = (await _reply(self._client.get_collections())).collections
        parts = (collection.name.rpartition(".") for collection in listed)
        return sorted(name for prefix, dot, name in parts if prefix + dot == self._prefix)

    async def label(self, name: str) -> Label | None:
        if not await _reply(self._client.collection_exists(self._prefix + name)):
            return None
        return Label.read(self._prefix + name, (await self._info(name)).config.metadata or {})

    async def create(self, name: str, label: Label, dimensions: int) -> None:
        if await self.label(name):
            return
        dense = models.VectorParams(size=dimensions, distance=models.Distance.COSINE)
        sparse = models.SparseVectorParams(modifier=models.Modifier.IDF)
        creation = self._client.create_collection(
            self._prefix + name,
            vectors_config={label.vector: dense},
            sparse_vectors_config={WORDS: sparse},
            metadata=label._asdict(),
        )
        try:
            await _reply(creation)
        except UnavailableError:
            if not await self.label(name):  # Otherwise another replica was first.
                raise

    async def relabel(self, name: str, label: Label) -> None:
        await _reply(self._client.update_collection(self._prefix + name, metadata=label._asdict()))

    async def index_fields(self, name: str, fields: Mapping[str, FieldType]) -> None:
        for field in fields.keys() - (await self._info(name)).payload_schema.keys():
            kind = _FIELD_TYPES[fields[field]]
            await _reply(self._client.create_payload_index(self._prefix + name, field, kind))

    async def add_vector(self, name: str, vector: str, dimensions: int) -> None:
        if vector not in await self._dense_vectors(name):
            dense = models.DenseVectorConfig(size=dimensions, distance=models.Distance.COSINE)
            config = models.DenseVectorNameConfig(dense=dense)
            await _reply(self._client.create_vector_name(self._prefix + name, vector, config))

    async def keep_vector(self, name: str, vector: str) -> None:
        for other in await self._dense_vectors(name) - {vector}:
            await _reply(self._client.delete_vector_name(self._prefix + name, other))

    async def upsert(
        self, name: str, rows: Sequence[Row], *, replace: bool, only_if: Filter | None
    ) -> None:
        points = [
            models.PointStruct(id=row.id, vector=_vectors(row), payload=row.payload) for row in rows
        ]
        upsert = self._client.upsert(
            self._prefix + name,
            points,
            update_filter=_filter(only_if) if only_if else None,
            update_mode=None if replace else models.UpdateMode.INSERT_ONLY,
            **_WRITE,
        )
        await _reply(upsert)

    async def set_vectors(self, name: str, rows: Sequence[Row]) -> None:
        present = {row.id for row in await self.get(name, [row.id for row in rows])}
        points = [
            models.PointVectors(id=row.id, vector=_vectors(row))
            for row in rows
            if row.id in present
        ]
        if points:
            await _reply(self._client.update_vectors(self._prefix + name, points, **_WRITE))

    async def set_payload(self, name: str, where: Filter, payload: Payload) -> None:
        await _reply(
            self._client.set_payload(self._prefix + name, payload, _filter(where), **_WRITE)
        )

    async def delete(self, name: str, where: Filter) -> None:
        await _reply(self._client.delete(self._prefix + name, _filter(where), **_WRITE))

    async def get(self, name: str, ids: Sequence[str]) -> list[Row]:
        return [
            _row(each) for each in await _reply(self._client.retrieve(self._prefix + name, ids))
        ]

    async def vector(self, name: str, id: str, using: str) -> list[float] | None:
        request = self._client.retrieve(self._prefix + name, [id], False, with_vectors=[using])
        found: list[Any] = await _reply(request)
        return (found[0].vector or {}).get(using) if found else None

    async def scroll(
        self, name: str, where: Filter, limit: int, start: str | None, fields: Sequence[str] | None
    ) -> tuple[list[Row], str | None]:
        page = self._client.scroll(
            self._prefix + name,
            _filter(where),
            limit,
            offset=start,
            with_payload=True if fields is None else list(fields) or False,
        )
        records, following = await _reply(page)
        return [_row(record) for record in records], None if following is None else str(following)

    async def count(self, name: str, where: Filter) -> int:
        return (await _reply(self._client.count(self._prefix + name, _filter(where)))).count

    async def distinct(self, name: str, field: str, where: Filter, limit: int) -> list[str]:
        found = await _reply(self._client.facet(self._prefix + name, field, _filter(where), limit))
        return [str(hit.value) for hit in found.hits if hit.count]

    async def nearest(
        self, name: str, using: str, query: Vector, where: Filter, limit: int, corpus: Filter | None
    ) -> dict[str, float]:
        rarity = models.IdfCorpusParams(corpus=_filter(corpus)) if corpus else None
        search = self._client.query_points(
            self._prefix + name,
            _vector(query),
            using=using,
            query_filter=_filter(where),
            search_params=models.SearchParams(idf=rarity) if rarity else None,
            limit=limit,
            with_payload=False,
        )
        return {str(point.id): point.score for point in (await _reply(search)).points}

    async def aclose(self) -> None:
        await self._client.close()

    async def _info(self, name: str) -> models.CollectionInfo:
        return await _reply(self._client.get_collection(self._prefix + name))

    async def _dense_vectors(self, name: str) -> set[str]:
        vectors = (await self._info(name)).config.params.vectors
        return set(vectors) if isinstance(vectors, dict) else set()


async def _reply(request: Awaitable[T]) -> T:
    try:
        return await request
    except ResponseHandlingException as error:
        raise OutageError(
            f"The memory service cannot reach Qdrant ({error.source!r}). "
            "Check that it runs and that STEPWELL_QDRANT_URL is right."
        ) from None
    except UnexpectedResponse as error:
        raise (OutageError if error.status_code in _PASSING else UnavailableError)(
            f"Qdrant answered {error.status_code}: {error.content[:300].decode(errors='replace')}. "
            "Check its log, STEPWELL_QDRANT_URL and STEPWELL_QDRANT_API_KEY."
        ) from None


def _row(record: models.Record) -> Row:
    return Row(str(record.id), record.payload or {})


def _vector(vector: Vector) -> Any:
    if isinstance(vector, Sparse):
        return models.SparseVector(indices=vector.indices, values=vector.values)
    return vector


def _vectors(row: Row) -> dict[str, Any]:
    return {name: _vector(vector) for name, vector in row.vectors.items()}


def _filter(where: Filter) -> models.Filter:
    return models.Filter(
        must=[_condition(each) for each in where.must] or None,
        should=[_condition(each) for each in where.any] or None,
        must_not=[_condition(each) for each in where.must_not] or None,
    )


def _condition(condition: filters.Condition) -> Any:
    match condition:
        case filters.Equals(field, value):
            return models.FieldCondition(key=field, match=models.MatchValue(value=value))
        case filters.OneOf(field, values):
            any_of: list[Any] = list(values)
            return models.FieldCondition(key=field, match=models.MatchAny(any=any_of))
        case filters.Range(field, gt, gte, lt, lte):
            bounds = models.Range(gt=gt, gte=gte, lt=lt, lte=lte)
            return models.FieldCondition(key=field, range=bounds)
        case filters.Missing(field):
            return models.IsEmptyCondition(is_empty=models.PayloadField(key=field))
        case filters.HasId(ids):
            return models.HasIdCondition(has_id=list(ids))
        case filters.HasVector(name):
            return models.HasVectorCondition(has_vector=name)
        case Filter():
            return _filter(condition)
