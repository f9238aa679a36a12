"""The routes for store items."""

from fastapi import APIRouter

from stepwell.memory.fence import Fence
from stepwell.memory.permits import Permit
from stepwell.memory.store.items import Items
from stepwell.memory.store.messages import Put


def store_router(items: Items, fence: Fence) -> APIRouter:
    router = APIRouter(prefix="/v1/store")
    for operation in (items.get, items.search, items.namespaces):
        router.add_api_route(f"/{operation.__name__}", operation, methods=["POST"])

    @router.post("/put")
    async def put(request: Put, permit: Permit) -> None:
        async with fence.admitting(permit):
            await items.put(request)

    return router
