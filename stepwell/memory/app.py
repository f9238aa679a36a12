"""The HTTP app of the memory service.

Routes are `async def`, live under /v1, and take the tenant and all other users' text in a JSON
body. They raise our errors, which `MemoryConnection` raises again on the other side.
"""

import importlib.util
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import APIRouter, Body, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError

from stepwell.config.settings import Settings
from stepwell.core.errors import InvalidInputError, StepwellError
from stepwell.memory.guard import Guard, error_response
from stepwell.memory.index.backend import OutageError
from stepwell.memory.index.index import Index


def create_app(index: Index, settings: Settings) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await index.aclose()

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    token = settings.memory_token
    app.add_middleware(Guard, token=token and token.get_secret_value().strip())
    for kind in (StepwellError, RequestValidationError, Exception):
        app.add_exception_handler(kind, _refuse)
    app.include_router(_service_router(index, settings))
    if importlib.util.find_spec("stepwell.memory.knowledge") and importlib.util.find_spec(
        "stepwell.memory.knowledge.routes"
    ):
        from stepwell.memory.knowledge.routes import knowledge_router

        app.include_router(knowledge_router(index, settings))
    return app


def _service_router(index: Index, settings: Settings) -> APIRouter:
    router = APIRouter()

    @router.get("/livez")
    async def live() -> str:
        return "live"

    @router.get("/readyz")
    async def ready() -> str:
        await index.embedders()
        return "ready"

    @router.get("/v1/health")
    async def health() -> dict[str, Any]:
        ours = index.embedder.name
        return {
            "qdrant": "server" if settings.qdrant_url else "embedded",
            "embedder": ours,
            "stale": [name for name, its in (await index.embedders()).items() if its != ours],
        }

    @router.get("/v1/embedder")
    async def embedder() -> str:
        return index.embedder.name

    @router.post("/v1/embed")
    async def embed(
        texts: Annotated[list[str], Body(embed=True, max_length=1024)],
    ) -> list[list[float]]:
        return await index.embedder.embed(texts)

    @router.post("/v1/reindex")
    async def reindex(collection: Annotated[str, Body(embed=True, pattern="^[a-z_]+$")]) -> int:
        return await index.reindex_some(collection)

    return router


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][1:])) or "The request"
        error = InvalidInputError(f"{place}: {first['msg']}.")
    if not isinstance(error, StepwellError):  # Starlette logs it once it has been answered.
        error = StepwellError(f"The memory service failed with {error!r}. See its log.")
    response = error_response(error)
    if isinstance(error, OutageError):
        response.headers["retry-after"] = "1"
    return response
