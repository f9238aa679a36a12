"""The routes for memories."""

from fastapi import APIRouter

from stepwell.core.memories import Memory
from stepwell.memory.facts import messages
from stepwell.memory.facts.service.extraction import Extractor
from stepwell.memory.facts.service.ledger import Ledger, Page
from stepwell.memory.facts.service.recall import recall
from stepwell.memory.fence import Fence
from stepwell.memory.permits import Permit


def facts_router(ledger: Ledger, fence: Fence, extractor: Extractor | None) -> APIRouter:
    router = APIRouter(prefix="/v1/memories")

    @router.post("/remember")
    async def remember(request: messages.Remember, permit: Permit) -> Memory:
        async with fence.admitting(permit):
            return await ledger.remember(request)

    @router.post("/footprints")
    async def footprints(request: messages.Footprints) -> list[messages.Footprint]:
        return await ledger.footprints(request)

    @router.post("/turns")
    async def remember_turns(request: messages.RememberTurns, permit: Permit) -> list[Memory]:
        async with fence.admitting(permit):
            memories = await ledger.remember_turns(request, extract=extractor is not None)
        if extractor:
            extractor.wake()
        return memories

    @router.post("/recall")
    async def find(request: messages.Recall) -> list[Memory]:
        return await recall(ledger.points, request)

    @router.post("/list")
    async def listing(request: messages.Listing) -> Page:
        return await ledger.listing(request)

    @router.post("/forget")
    async def forget(request: messages.Forget) -> int:
        return await ledger.forget(request)

    @router.post("/export")
    async def export(request: messages.Export) -> Page:
        return await ledger.export(request)

    @router.post("/import")
    async def restore(request: messages.Import, permit: Permit) -> int:
        async with fence.admitting(permit):
            return await ledger.restore(request.tenant, request.records)

    return router
