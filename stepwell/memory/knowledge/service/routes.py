"""The knowledge routes of the memory service."""

from datetime import timedelta

from fastapi import APIRouter

from stepwell.config.settings import Settings
from stepwell.memory.fence import Fence
from stepwell.memory.index.index import Index
from stepwell.memory.knowledge import messages
from stepwell.memory.knowledge.messages import space_of
from stepwell.memory.knowledge.service.chunking import Chunker
from stepwell.memory.knowledge.service.lookups import Lookups
from stepwell.memory.knowledge.service.misses import MissLog
from stepwell.memory.knowledge.service.retrieval import Retriever
from stepwell.memory.knowledge.service.store import Store
from stepwell.memory.knowledge.service.tuning_routes import tuning_router
from stepwell.memory.knowledge.service.writing import Writer
from stepwell.memory.permits import Permit


def knowledge_router(index: Index, fence: Fence, settings: Settings) -> APIRouter:
    store = Store(index)
    embedder = index.embedder
    chunker = Chunker(embedder.tokenizer, min(settings.passage_tokens, embedder.window))
    writer = Writer(store, chunker)
    miss_log = MissLog(index, timedelta(days=settings.retention_days))
    retriever = Retriever(store, settings)
    router = APIRouter(prefix="/v1/knowledge")
    lookups = Lookups(store, embedder)
    router.include_router(tuning_router(store, retriever, miss_log, lookups, settings))

    @router.post("/write")
    async def write(request: messages.Write) -> messages.Written:
        return await writer.write(request)

    @router.post("/retrieve")
    async def retrieve(query: messages.Query) -> messages.Retrieved:
        return await retriever.retrieve(query)

    @router.post("/miss")
    async def log_miss(request: messages.NewMiss, permit: Permit) -> None:
        async with fence.admitting(permit):
            await miss_log.add(request)

    @router.post("/collections")
    async def collections(request: messages.InTenant) -> list[messages.CollectionSummary]:
        return await store.collections(request.tenant)

    @router.post("/entries")
    async def entries(request: messages.InCollection) -> list[messages.Entry]:
        await store.require(request)
        return await store.entries(space_of(request))

    @router.post("/drop")
    async def drop(request: messages.InCollection) -> None:
        await store.drop(request)

    @router.post("/misses")
    async def misses(request: messages.MissesQuery) -> list[messages.Miss]:
        found = await miss_log.grouped(request)
        if request.collection and not found:  # A misspelt name must not read as good news.
            await store.require(messages.InCollection(**dict(request)))
        return found

    return router
