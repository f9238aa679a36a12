"""Where the memory service holds something on a user, and the routes that erase it."""

from typing import Annotated

from fastapi import APIRouter, Body

from stepwell.memory.facts.records import MEMORIES, RECEIPTS, owner_id
from stepwell.memory.fence import Fence, Holding
from stepwell.memory.index.index import Index
from stepwell.memory.index.points import point_id
from stepwell.memory.knowledge.service.misses import MISSES
from stepwell.memory.permits import Standing
from stepwell.memory.store.items import ITEMS
from stepwell.memory.wire import Message, Name

_HOLDINGS = {
    "memories": Holding(MEMORIES, "owner"),
    "receipts": Holding(RECEIPTS, "owner"),
    "store_items": Holding(ITEMS, "owner"),
    "queries": Holding(MISSES, "user"),
}


class _Erase(Message):
    tenant: Name
    user: Name
    id: Name


def fence_of(index: Index) -> Fence:
    return Fence(index, _HOLDINGS)


def erasure_router(index: Index, fence: Fence) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.post("/standing")
    async def standing(subject: Annotated[str | None, Body(embed=True)] = None) -> Standing:
        return await fence.standing(subject)

    @router.post("/erase")
    async def erase(request: _Erase) -> dict[str, int]:
        subject = point_id(request.tenant, request.user)
        owners = [subject, owner_id(request.tenant, request.user)]
        counts = await fence.erase(subject, owners, request.id)
        del counts["receipts"]  # They hold no text, and mean nothing to a person.
        return counts

    @router.post("/purge")
    async def purge() -> None:
        await index.purge()

    return router
