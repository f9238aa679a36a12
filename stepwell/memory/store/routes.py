"""The routes for store items."""

from fastapi import APIRouter

from stepwell.memory.store.items import Items


def store_router(items: Items) -> APIRouter:
    router = APIRouter(prefix="/v1/store")
    for operation in (items.get, items.put, items.search, items.namespaces):
        router.add_api_route(f"/{operation.__name__}", operation, methods=["POST"])
    return router
