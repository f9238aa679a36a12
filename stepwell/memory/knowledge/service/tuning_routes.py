"""The routes through which tuning reads a collection, and leaves a router for it."""

from fastapi import APIRouter

from stepwell.config.settings import Settings
from stepwell.core.errors import NotFoundError
from stepwell.core.passages import Passage
from stepwell.memory.index.points import Point
from stepwell.memory.knowledge import messages
from stepwell.memory.knowledge.messages import space_of
from stepwell.memory.knowledge.service.lookups import Lookups
from stepwell.memory.knowledge.service.misses import MissLog
from stepwell.memory.knowledge.service.retrieval import Retriever
from stepwell.memory.knowledge.service.store import Store, in_space

_PAGE = 256


def tuning_router(
    store: Store, retriever: Retriever, miss_log: MissLog, lookups: Lookups, settings: Settings
) -> APIRouter:
    router = APIRouter()

    @router.get("/reranker")
    async def reranker() -> str | None:
        return settings.reranker

    @router.post("/ranked")
    async def ranked(request: messages.RankedQuery) -> list[Passage]:
        return await retriever.ranked(request, reranked=request.reranked)

    @router.post("/points")
    async def points(request: messages.PointsQuery) -> messages.Points:
        await store.require(request)
        collection = store.heads if request.kind == "heads" else store.chunks
        page: list[Point] = []
        async for point in collection.scroll(in_space(space_of(request)), start=request.start):
            if len(page) == _PAGE:
                return messages.Points(points=page, next=point.id)
            page.append(point)
        return messages.Points(points=page, next=None)

    @router.post("/resolve")
    async def resolve(request: messages.Resolve) -> int:
        await store.require(request)
        known = {entry.source for entry in await store.entries(space_of(request))}
        if unknown := sorted(set(request.sources) - known):
            raise NotFoundError(
                f"The collection {request.collection!r} has no document {unknown[0]!r}.",
                "`stepwell knowledge list COLLECTION` shows those that it has.",
            )
        return await miss_log.resolve(request)

    @router.post("/resolved")
    async def resolved(request: messages.InCollection) -> dict[str, list[str]]:
        return await miss_log.resolved(request)

    @router.post("/router")
    async def keep_router(request: messages.KeepRouter) -> None:
        await lookups.keep(request, request.router)

    @router.post("/skip")
    async def skip(query: messages.Query) -> messages.Skip | None:
        return await lookups.skip(query)

    return router
