"""A tenant's collections. Anyone retrieves what their groups may read; the rest is an admin's."""

from typing import Any

from pydantic import Field

from stepwell.core.passages import Passage
from stepwell.memory.knowledge.messages import (
    CollectionSummary,
    DocumentSummary,
    IngestReport,
    Miss,
)
from stepwell.server.auth.caller import Asking
from stepwell.server.http.routing import Body, api_router

router = api_router("/v1/knowledge", "knowledge")


class Retrieval(Body):
    collection: str
    query: str
    k: int = 5
    where: dict[str, Any] = Field(default_factory=dict)


class Document(Body):
    id: str
    """Its passages' `source`. It replaces a document with the same id."""
    text: str
    metadata: dict[str, Any] = Field(default_factory=dict)


class Documents(Body):
    collection: str
    documents: list[Document]
    """A list and never a path, which would be one on the server's disk."""
    readers: list[str] | None = None
    """The groups that may retrieve them. By default a stored document keeps its own."""
    public: bool = False
    """Open them to everyone in the tenant."""


@router.post("/retrieve")
async def retrieve(caller: Asking, body: Retrieval) -> list[Passage]:
    return await caller.app.knowledge.retrieve(
        **body.model_dump(), user=caller.user, groups=caller.groups
    )


@router.get("/collections")
async def list_collections(caller: Asking) -> list[CollectionSummary]:
    caller.require_admin("list collections")
    return await caller.app.knowledge.list()


@router.get("/documents")
async def list_documents(caller: Asking, collection: str) -> list[DocumentSummary]:
    caller.require_admin("list documents")
    return await caller.app.knowledge.list(collection)


@router.post("/documents")
async def ingest(caller: Asking, body: Documents) -> IngestReport:
    caller.require_admin("ingest documents")
    return await caller.app.knowledge.ingest(**body.model_dump())


@router.delete("/documents", status_code=204)
async def remove_document(caller: Asking, collection: str, source: str) -> None:
    caller.require_admin("remove documents")
    await caller.app.knowledge.remove(collection, source)


@router.get("/misses")
async def list_misses(caller: Asking, collection: str | None = None) -> list[Miss]:
    """Queries that found nothing good, the most frequent first."""
    caller.require_admin("read other users' queries")
    return await caller.app.knowledge.misses(collection)
